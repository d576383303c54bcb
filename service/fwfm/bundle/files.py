"""The files of a bundle, and the checks that they are whole and belong together."""

import hashlib
import os
import shutil
from pathlib import Path

import orjson
from pydantic import ValidationError

from fwfm.bundle.manifest import FORMAT, Manifest
from fwfm.errors import BundleError

MANIFEST = "manifest.json"
MODEL_GRAPH = "model.onnx"
CONTEXT_GRAPH = "context.onnx"  # only for models whose context can be computed once
EXPLAIN_GRAPH = "explain.onnx"
WEIGHTS = "weights.bin"
TABLE = "vocabulary.npy"
FEATURES = "vocabulary.json"  # the same vocabulary for people and other programs; never loaded here
FILES = frozenset({MODEL_GRAPH, EXPLAIN_GRAPH, WEIGHTS, TABLE, FEATURES})


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def meaning_checksum(manifest: Manifest) -> str:
    """Covers what the manifest adds to a score, so that an edited field list cannot pass."""
    meaning = [[field.name, field.transform, field.edges, field.fill] for field in manifest.fields]
    tables = [[name, table.offset, table.rows, table.width] for name, table in manifest.tables.items()]
    files = sorted(item for item in manifest.checksums.items() if item[0] != MANIFEST)
    return hashlib.sha256(
        orjson.dumps([meaning, manifest.sizes, tables, manifest.sampling_rate, files])
    ).hexdigest()


def read_manifest(bundle: str | Path) -> Manifest:
    path = Path(bundle, MANIFEST)
    try:
        manifest = Manifest.model_validate_json(path.read_bytes())
    except OSError as error:
        cure = "give the directory that `train` or `import` wrote, or one version of a model folder"
        raise BundleError(f"{bundle} is not a bundle ({MANIFEST}: {error.strerror}); {cure}") from None
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("format",):
            raise BundleError(
                f"{path} is not of format {FORMAT}, the one this fwfm reads; upgrade fwfm"
            ) from None
        raise BundleError(f"{path} is damaged: {'.'.join(map(str, first['loc']))} {first['msg']}") from None
    listed = manifest.checksums.keys() - {CONTEXT_GRAPH, MANIFEST}
    if listed != FILES or manifest.checksums.get(MANIFEST) != meaning_checksum(manifest):
        raise BundleError(f"{path} is damaged or was edited; export or copy the bundle again")
    return manifest


def verify_file(path: Path, manifest: Manifest, shown_as: Path | None = None) -> None:
    try:
        if checksum(path) == manifest.checksums[path.name]:
            return
        cause = "is damaged, half copied or from another model"
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
    raise BundleError(f"{shown_as or path} {cause}; copy the whole bundle again")


def verify(bundle: str | Path) -> Manifest:
    manifest = read_manifest(bundle)
    for name in manifest.checksums.keys() - {MANIFEST}:
        verify_file(Path(bundle, name), manifest)
    return manifest


def copy_verified(bundle: Path, private: Path) -> Manifest:
    """Copy what scoring needs into the folder `private`, and verify the copy.

    Its files are memory-mapped, and overwriting a mapped file changes scores or kills the process.
    """
    manifest = read_manifest(bundle)
    (private / MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")
    verify_file(bundle / FEATURES, manifest)
    for name in sorted(manifest.checksums.keys() - {MANIFEST, FEATURES}):
        if (bundle / name).exists():
            # In pieces: `copyfile` is one long system call, during which a worker on that core would wait.
            with (bundle / name).open("rb") as source, (private / name).open("wb") as copy:
                shutil.copyfileobj(source, copy, 2**19)
        verify_file(private / name, manifest, bundle / name)
    return manifest


def flush(*paths: Path) -> None:
    """Put files and folders on the disk, so that a power cut after a rename cannot leave half of them."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
