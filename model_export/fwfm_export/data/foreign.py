"""Formats that are not read. Each is refused by its name, with a cure."""

import re
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NoReturn

from fwfm.errors import FwfmError
from fwfm.spelling import NUMBER

CONVERT = "write it as Parquet or CSV"
UNPACK = "unpack it and name the folder"
SAVE = "save the sheet as CSV in UTF-8"

BINARY = {
    rb"ORC": ("an ORC file", CONVERT),
    rb"Obj\x01": ("an Avro file", CONVERT),
    rb"ARROW1": ("an Arrow (Feather) file", CONVERT),
    rb"SQLite format 3": ("an SQLite database", CONVERT),
    rb"\x80[\x04\x05]\x95": ("a Python pickle", CONVERT),
    rb"\xd0\xcf\x11\xe0": ("an Excel workbook", SAVE),
    rb"(?s).{257}ustar": ("a tar archive", UNPACK),
    rb"7z\xbc\xaf": ("a 7z archive", UNPACK),
    rb"Rar!": ("a RAR archive", UNPACK),
    rb"\x04\x22\x4d\x18": ("compressed with LZ4", "decompress it, or use gzip or zstd"),
}
TEXT = {
    rf"{NUMBER}([ \t]+qid:[0-9]+)?([ \t]+[0-9]+:{NUMBER})+([ \t]*#.*)?": (
        "LIBSVM text, which does not say what field a feature is of",
        "write it as libffm's `label field:index:value`, or as CSV",
    ),
    rf"({NUMBER} +){{1,3}}('?[^\s|,;]+)?\|[^\t|]* [^\t]*": (
        "Vowpal Wabbit text",
        "write it as CSV, with a column for each namespace and its features joined by |",
    ),
}
ZIPPED = {"[Content_Types].xml": "an Excel workbook", "META-INF/manifest.xml": "an OpenDocument spreadsheet"}
MANAGED_TABLES = {
    "_delta_log": "a Delta Lake",
    ".hoodie": "a Hudi",
    "metadata/*.metadata.json*": "an Iceberg",
}


def refuse_binary(name: str, start: bytes) -> None:
    if b"\0" not in start:  # text, whose first name may well begin with ORC
        return
    for magic, (what, cure) in BINARY.items():
        if re.match(magic, start):
            _refuse(name, what, cure)


def refuse_text(name: str, first_lines: Sequence[str]) -> None:
    for form, (what, cure) in TEXT.items():
        if all(re.fullmatch(form, line.strip()) for line in first_lines):
            _refuse(name, what, cure)


def refuse_archive(name: str, entries: Sequence[zipfile.ZipInfo]) -> None:
    readable = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
    for entry in entries:
        if entry.filename in ZIPPED:
            _refuse(name, ZIPPED[entry.filename], SAVE)
        if entry.flag_bits & 1 or entry.compress_type not in readable:
            _refuse(name, "a zip archive with a password or an unusual compression", UNPACK)


def refuse_managed_tables(folders: Collection[Path]) -> None:
    """Such a table keeps the files that it has replaced, and only its log says which ones count."""
    enclosing = {each for folder in map(Path.resolve, folders) for each in (folder, *folder.parents)}
    for folder in sorted(enclosing):
        for mark, what in MANAGED_TABLES.items():
            if any(folder.glob(mark)):
                raise FwfmError(
                    f"{folder} is {what} table, whose files include replaced and deleted rows; "
                    "export its current rows to Parquet in another folder"
                )


def _refuse(name: str, what: str, cure: str) -> NoReturn:
    raise FwfmError(f"{name} is {what}; that is not read, so {cure}")
