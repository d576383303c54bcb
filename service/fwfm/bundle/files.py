"""The files of a bundle, and the checks that they are whole and belong together."""

import hashlib
import os
import shutil
from pathlib import Path

from fwfm.bundle import formats
from fwfm.bundle.formats import MANIFEST as MANIFEST
from fwfm.bundle.manifest import Manifest
from fwfm.errors import BundleError

MODEL_GRAPH = "model.onnx"
POOLED_GRAPH = "pooled.onnx"  # only for models that have one row of each table for a field
CONTEXT_GRAPH = "context.onnx"  # likewise
EXPLAIN_GRAPH = "explain.onnx"
WEIGHTS = "weights.bin"
TABLE = "vocabulary.npy"
FEATURES = "vocabulary.json"  # the same vocabulary for people and other programs; never loaded here
FILES = frozenset({MODEL_GRAPH, EXPLAIN_GRAPH, WEIGHTS, TABLE, FEATURES})


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_manifest(bundle: str | Path) -> Manifest:
    return _parse(_manifest_text(bundle), Path(bundle, MANIFEST))


def _manifest_text(bundle: str | Path) -> bytes:
    try:
        return Path(bundle, MANIFEST).read_bytes()
    except OSError as error:
        cure = "give the directory that `train` or `import` wrote, or one version of a model folder"
        raise BundleError(f"{bundle} is not a bundle ({MANIFEST}: {error.strerror}); {cure}") from None


def _parse(text: bytes, path: Path) -> Manifest:
    manifest = formats.parse(text, path)
    if needed_files(manifest) - {POOLED_GRAPH, CONTEXT_GRAPH} != FILES:
        raise BundleError(f"{path} lists other files than a bundle has; export or copy the bundle again")
    return manifest


def write_manifest(bundle: Path, manifest: Manifest) -> Manifest:
    """Write `manifest` with its own checksum brought up to date, and give it as it will be read."""
    (bundle / MANIFEST).write_bytes(formats.serialise(manifest))
    return read_manifest(bundle)


def needed_files(manifest: Manifest) -> set[str]:
    """The files, besides the manifest, that a bundle cannot do without."""
    return manifest.checksums.keys() - {MANIFEST, *manifest.optional_files}


def present_files(bundle: str | Path, manifest: Manifest) -> set[str]:
    """The needed files, and those optional ones that nobody has deleted."""
    return needed_files(manifest) | {name for name in manifest.optional_files if Path(bundle, name).exists()}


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
    for name in sorted(present_files(bundle, manifest)):
        verify_file(Path(bundle, name), manifest)
    return manifest


def copy_verified(bundle: Path, private: Path) -> Manifest:
    """Copy what scoring needs into the folder `private`, and verify the copy.

    Its files are memory-mapped, and overwriting a mapped file changes scores or kills the process.
    """
    text = _manifest_text(bundle)
    manifest = _parse(text, bundle / MANIFEST)
    (private / MANIFEST).write_bytes(text)
    verify_file(bundle / FEATURES, manifest)
    for name in sorted(needed_files(manifest) - {FEATURES}):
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
