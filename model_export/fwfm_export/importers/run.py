"""`fwfm import`: recognises a source and writes its bundle."""

from pathlib import Path

from fwfm.bundle.manifest import Manifest
from fwfm.errors import FwfmError
from fwfm_export.export import refuse_existing
from fwfm_export.importers import arrays, fuxictr
from fwfm_export.importers.source import Location


def import_model(
    source: Location,
    out: Location,
    *,
    sampled_at: float = 1.0,
    check: Location | None = None,
    experiment: str | None = None,
    config: Location | None = None,
    checkpoint: Location | None = None,
    data: Location | None = None,
) -> Manifest:
    """Writes the bundle `out` from a folder of plain arrays or of a FuxiCTR run.

    `sampled_at` is the share of non-clicks that the model was trained on. With `check`, the bundle is kept
    only if it reproduces that file's last column. The other arguments pick among FuxiCTR's runs.
    """
    refuse_existing(out)
    folder = Path(source)
    if not folder.is_dir():
        raise FwfmError(
            f"{folder} is not a folder; give the one that holds the plain arrays or the FuxiCTR run"
        )
    picks = [None if path is None else Path(path) for path in (config, checkpoint, data)]
    if not (experiment or any(picks)) and any((folder / name).exists() for name in arrays.FILES):
        return arrays.read_arrays(folder).write(out, sampled_at, check)
    return fuxictr.read_run(folder, experiment, *picks).write(out, sampled_at, check)
