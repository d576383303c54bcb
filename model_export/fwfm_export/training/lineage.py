"""Which files a model has learnt, and which rows judged it. A file is known by its bytes, not by its name."""

import hashlib
from collections.abc import Iterable

from fwfm.bundle.files import checksum
from fwfm.bundle.manifest import Manifest
from fwfm_export.data import Table

REMEMBERED_FILES = 10_000
DIGITS = 16


def fingerprints(table: Table) -> list[tuple[str, str]]:
    """Each file's name and fingerprint."""
    return [(source.file.name, checksum(source.file.path)[:DIGITS]) for source in table.sources]


def learnt_already(manifest: Manifest, table: Table) -> list[str]:
    """The names of those files that the model, or one that it went on from, has learnt."""
    learnt = set(manifest.training.learnt_files if manifest.training else ())
    return [name for name, fingerprint in fingerprints(table) if fingerprint in learnt] if learnt else []


def remembered(earlier: Iterable[str], table: Table) -> tuple[str, ...]:
    """The fingerprints that a bundle keeps once it has also learnt `table`."""
    return (*earlier, *(fingerprint for _, fingerprint in fingerprints(table)))[-REMEMBERED_FILES:]


def identity(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:DIGITS]
