"""A model folder's catalogue: one file beside the versions, replaced by one rename."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fwfm.bundle import files
from fwfm.bundle.manifest import Manifest
from fwfm.catalogue.catalogue import Catalogue
from fwfm.catalogue.cells import measure_coverage, require_encodable
from fwfm.catalogue.packed_arrays import verified_pieces
from fwfm.catalogue.stored import CATALOGUE
from fwfm.claims import ClaimedFolder
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.errors import CatalogueError, FwfmError
from fwfm.folder import store
from fwfm.folder.state import read_selection, readable_manifest


def versions_in_use(folder: Path) -> dict[str, Manifest]:
    """The live version and then the canary, by name, as far as their manifests can be read."""
    if (folder / files.MANIFEST).exists() or not folder.is_dir():
        raise FwfmError(f"{folder} is no model folder; make one with `fwfm publish BUNDLE FOLDER`")
    selection = read_selection(folder)
    in_use = {}
    for choices in (selection.live, [selection.canary] if selection.canary else []):
        for name in choices:
            manifest = readable_manifest(folder, name)
            if manifest:
                in_use[name] = manifest
                break
    return in_use


@contextmanager
def replacing_catalogue(folder: Path) -> Iterator[Path]:
    """What is written at this path becomes the catalogue. No lock is taken, so no rollback waits."""
    with closing(ClaimedFolder(folder, store.STAGING)) as staging:
        staged = staging.path / CATALOGUE
        yield staged
        files.put_in_place(staged, folder / CATALOGUE)


def _open_verified(folder: Path) -> Catalogue:
    """For a short look. A server maps a copy, since somebody may overwrite this file."""
    for _ in verified_pieces(folder / CATALOGUE):
        pass
    return Catalogue(folder / CATALOGUE)


def fault_in_encoding(folder: Path, manifest: Manifest) -> str | None:
    """Why this version cannot score the catalogue. A damaged catalogue is no fault of the version's."""
    try:
        catalogue = _open_verified(folder)
    except (CatalogueError, OSError):
        return None
    try:
        require_encodable(catalogue, manifest.fields)
    except CatalogueError as error:
        return str(error)
    return None


def catalogue_status(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Its size and age, and each field's shares of NULL and missing values under the live version."""
    folder = Path(folder)
    status: dict[str, Any] = {}
    try:
        catalogue = _open_verified(folder)
        status |= catalogue.about.summary()
        in_use = versions_in_use(folder)
        if in_use:
            name, manifest = next(iter(in_use.items()))
            files.verify_file(folder / name / files.TABLE, manifest)
            table = np.load(folder / name / files.TABLE, mmap_mode="r")
            coverage = measure_coverage(catalogue, Vocabulary(manifest.fields, manifest.sizes, table))
            status |= {"null_ratio": coverage.null, "missing_ratio": coverage.missing}
    except (FwfmError, OSError) as error:
        status["error"] = str(error)
    return status
