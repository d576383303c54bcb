"""A manifest as text, in each format there has been. Older formats are upgraded here and nowhere else."""

import hashlib
from pathlib import Path
from typing import Any

import orjson
from pydantic import ValidationError

from fwfm.bundle.manifest import Field, Manifest
from fwfm.errors import BundleError

MANIFEST = "manifest.json"
FORMATS = (1, 2)
LISTS = "lists"
UNDERSTOOD = frozenset({LISTS})  # what a manifest may name in `requires`
# The manifest's own checksum covers every key but these, which decide no score.
DESCRIPTIVE_KEYS = frozenset({"version", "created", "model", "label", "ignored", "example", "training"})

Document = dict[str, Any]


def parse(text: bytes, path: Path) -> Manifest:
    """The manifest that `text` holds, if it is whole and this release can act on it."""
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise BundleError(f"{path} is damaged: {error}") from None
    if not isinstance(document, dict):
        raise BundleError(f"{path} is damaged: it holds no JSON object")
    _require_understood(document, path)
    try:
        manifest = Manifest.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise BundleError(f"{path} is damaged: {'.'.join(map(str, first['loc']))} {first['msg']}") from None
    if manifest.checksums.get(MANIFEST) != _checksum(manifest, document):
        raise BundleError(f"{path} is damaged or was edited; export or copy the bundle again")
    return _upgraded_from_1(manifest) if manifest.format == 1 else manifest


def serialise(manifest: Manifest) -> bytes:
    """The text of `manifest`, in the format of its bundle and with its own checksum."""
    document = manifest.model_dump(mode="json")
    document["checksums"][MANIFEST] = _checksum(manifest, document)
    return orjson.dumps(document, option=orjson.OPT_INDENT_2)


def _require_understood(document: Document, path: Path) -> None:
    if document.get("format") not in FORMATS:
        raise BundleError(f"{path} is not of format 1 or 2, which this fwfm reads; upgrade fwfm")
    required = document.get("requires")
    if isinstance(required, list):
        unknown = sorted(set(map(str, required)) - UNDERSTOOD)
        if unknown:
            raise BundleError(f"{path} requires {', '.join(unknown)}, which this fwfm lacks; upgrade fwfm")


def _checksum(manifest: Manifest, document: Document) -> str:
    files = sorted(item for item in manifest.checksums.items() if item[0] != MANIFEST)
    covered: object
    if manifest.format == 1:
        fields = [[field.name, field.transform, field.edges, field.fill] for field in manifest.fields]
        tables = [[name, table.offset, table.rows, table.width] for name, table in manifest.tables.items()]
        covered = [fields, manifest.sizes, tables, manifest.sampling_rate, files]
    else:
        # Of the document, so that a reader gets the same sum whichever keys it knows.
        covered = {key: document[key] for key in document.keys() - DESCRIPTIVE_KEYS} | {"checksums": files}
    return hashlib.sha256(orjson.dumps(covered, option=orjson.OPT_SORT_KEYS)).hexdigest()


def _upgraded_from_1(manifest: Manifest) -> Manifest:
    """Requests score as they always did: no null token applies, and a no-break space is part of a value.

    Fields are made anew from the keys that format 1's checksum covers.
    """
    fields = tuple(
        Field(name=old.name, transform=old.transform, edges=old.edges, fill=old.fill, spaces="ascii")
        for old in manifest.fields
    )
    options = manifest.training.options if manifest.training else {}
    return manifest.model_copy(update={"fields": fields, "time_column": options.get("time_column")})
