"""Which files a model has learnt. A file is known by what it holds, whatever its name or compression."""

import hashlib
import sys
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from fwfm.bundle.manifest import Manifest
from fwfm.errors import FwfmError
from fwfm_export.data import Table
from fwfm_export.data.source import Source, Wanted

REMEMBERED_FILES = 10_000
DIGITS = 16
READ_AT_ONCE = 1 << 20
TELLING_BYTES = 4096  # a shorter file may be the beginning of another by chance


class Fingerprint(NamedTuple):
    """One file of DATA."""

    source: Source
    digest: str  # of its content, and then after a colon its length
    has_grown: bool  # it begins with all of a learnt file, as a log does that was still being written


def fingerprints(table: Table, learnt: Collection[str] = ()) -> list[Fingerprint]:
    known = set(learnt)
    lengths = sorted({int(digest.partition(":")[2] or 0) for digest in known})
    telling = [length for length in lengths if length >= TELLING_BYTES]
    files = []
    for source in table.sources:
        *beginnings, whole = _digests(source, telling)
        files.append(Fingerprint(source, whole, whole not in known and not known.isdisjoint(beginnings)))
    return files


def learnt_already(manifest: Manifest, table: Table) -> list[str]:
    """The names of those files that the model, or one that it went on from, has learnt."""
    if not manifest.training or not manifest.training.learnt_files:
        return []
    return _among(manifest.training.learnt_files, fingerprints(table))


def refuse_repeats(learnt: Iterable[str], files: list[Fingerprint]) -> None:
    """Rows that are learnt twice would count twice."""
    repeats = _among(learnt, files)
    if repeats:
        others = f" and {len(repeats) - 1} more" if repeats[1:] else ""
        raise FwfmError(
            f"the model has already learnt {repeats[0]}{others}, under this name or another; "
            "give it only new files"
        )
    firsts: dict[str, Source] = {}
    for source, digest, has_grown in files:
        if has_grown:
            raise FwfmError(
                f"{source.file.name} begins with a file that the model has already learnt; give its new rows "
                "as a file of their own, and from now on only files that are no longer being written"
            )
        first = firsts.setdefault(digest, source)
        alike = first is not source and first.file.partition == source.file.partition
        if alike and _has_rows(source):
            raise FwfmError(f"{source.file.name} holds the same rows as {first.file.name}; give only one")


def unlearnt(learnt: Iterable[str], files: list[Fingerprint]) -> list[Fingerprint]:
    """The files that have rows and that `refuse_repeats` would accept."""
    known = set(learnt)
    firsts: dict[tuple[str, str], Fingerprint] = {}
    for file in files:
        if file.digest not in known and _has_rows(file.source):
            firsts.setdefault((file.digest, str(file.source.file.partition)), file)
    return list(firsts.values())


def remembered(earlier: Iterable[str], files: list[Fingerprint]) -> tuple[str, ...]:
    """What a bundle records once it has learnt these files too."""
    return tuple(dict.fromkeys([*earlier, *(file.digest for file in files)]))[-REMEMBERED_FILES:]


def _digests(source: Source, lengths: list[int]) -> Iterator[str]:
    """Of the file's beginnings of these rising lengths, and last of all of it."""
    digest = hashlib.sha256()
    read = 0
    with source.file.content() as content:
        for length in (*lengths, sys.maxsize):
            while block := content.read(min(length - read, READ_AT_ONCE)):
                digest.update(block)
                read += len(block)
            yield f"{digest.hexdigest()[:DIGITS]}:{read}"
            if read < length:
                return


def _among(learnt: Iterable[str], files: list[Fingerprint]) -> list[str]:
    """Jobs write the same empty parts every hour, and those are no repeats."""
    known = set(learnt)
    return [source.file.name for source, digest, _ in files if digest in known and _has_rows(source)]


def _has_rows(source: Source) -> bool:
    return any(len(batch.frame) for batch in islice(source.read(Wanted(source.columns[:1])), 2))
