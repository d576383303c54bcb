"""The files of a bundle, and the checks that they are whole and belong together."""

import hashlib
import os
import secrets
from datetime import datetime
from pathlib import Path

from fwfm.bundle import formats
from fwfm.bundle.formats import MANIFEST as MANIFEST
from fwfm.bundle.manifest import Manifest
from fwfm.errors import BundleError
from fwfm.rest import Rest, no_rest

MODEL_GRAPH = "model.onnx"
POOLED_GRAPH = "pooled.onnx"  # only for models that have one row of each table for a field
CONTEXT_GRAPH = "context.onnx"  # likewise
EXPLAIN_GRAPH = "explain.onnx"
WEIGHTS = "weights.bin"
TABLE = "vocabulary.npy"
FEATURES = "vocabulary.json"  # the same vocabulary for people and other programs; never loaded here
FILES = frozenset({MODEL_GRAPH, EXPLAIN_GRAPH, WEIGHTS, TABLE, FEATURES})
PIECE_BYTES = 2**18
MISMATCH = "is damaged, half copied or from another model"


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


def verify_file(path: Path, manifest: Manifest) -> None:
    try:
        found = checksum(path)
    except OSError as error:
        raise _unusable(path, f"cannot be read ({error.strerror})") from None
    if found != manifest.checksums[path.name]:
        raise _unusable(path, MISMATCH)


def _unusable(path: Path, cause: str) -> BundleError:
    return BundleError(f"{path} {cause}; copy the whole bundle again")


def verify(bundle: str | Path) -> Manifest:
    manifest = read_manifest(bundle)
    for name in sorted(present_files(bundle, manifest)):
        verify_file(Path(bundle, name), manifest)
    return manifest


def copy_verified(bundle: Path, private: Path, rest: Rest = no_rest) -> Manifest:
    """Copy what scoring needs into the folder `private`, verifying the bytes that are written.

    Its files are memory-mapped, and overwriting a mapped file changes scores or kills the process. An OSError
    is no fault of the bundle's, so another try may succeed.
    """
    text = _manifest_text(bundle)
    manifest = _parse(text, bundle / MANIFEST)
    (private / MANIFEST).write_bytes(text)
    for name in sorted(needed_files(manifest)):
        if not (bundle / name).is_file():
            raise _unusable(bundle / name, "is missing")
        digest = hashlib.sha256()
        target = Path(os.devnull) if name == FEATURES else private / name
        with (bundle / name).open("rb") as source, target.open("wb") as copy:
            while piece := source.read(PIECE_BYTES):
                digest.update(piece)
                copy.write(piece)
                rest()
        if digest.hexdigest() != manifest.checksums[name]:
            raise _unusable(bundle / name, MISMATCH)
    return manifest


def flush(*paths: Path) -> None:
    """Put files and folders on the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def put_in_place(staged: Path, target: Path) -> None:
    """Rename a finished file, or a folder of files, so that no crash or power cut leaves half of it."""
    if staged.is_dir():
        flush(*staged.iterdir())
    flush(staged)
    staged.replace(target)
    flush(target.parent)


def version_name(created: datetime) -> str:
    """Names sort by time, and two of the same second differ."""
    return f"{created:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
