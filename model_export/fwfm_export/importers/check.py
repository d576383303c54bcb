"""Holds an imported model to the predictions of its source."""

import logging
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.errors import FwfmError
from fwfm.model.model import Model
from fwfm_export.data import open_table
from fwfm_export.data.batch import Batch
from fwfm_export.scoring import scored

log = logging.getLogger(__name__)

# Room for predictions printed to six decimals, and for the source's own float32 arithmetic.
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 1e-6, 1e-5


def check_predictions(path: Path, model: Model) -> None:
    table = open_table(path)
    column, manifest = table.columns[-1], model.manifest
    if column in map(table.resolve, manifest.names):
        raise FwfmError(
            f"the last column of {path} must be the source's predictions, but is the field {column!r}"
        )
    rows, largest = 0, 0.0
    for batch, probabilities in scored(model, table, [column]):
        expected, corrected = _probabilities(batch, column), probabilities.astype(np.float64)
        # The source never applied the correction for sampling, so it is taken out again.
        ours = corrected / (corrected + manifest.sampling_rate * (1 - corrected))
        errors = np.abs(ours - expected)
        if (wrong := np.flatnonzero(errors > ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * expected)).size:
            row = int(wrong[0])
            raise FwfmError(
                f"{batch.where(row)}: the source predicted {expected[row]:.7g}, the bundle {ours[row]:.7g} "
                f"({wrong.size} of {rows + len(expected)} rows read differ), so nothing was written; "
                "compare the order of the fields, of each field's rows (NULL first) and of the pair weights"
            )
        rows, largest = rows + len(expected), max(largest, errors.max())
    if not rows:
        raise FwfmError(f"{path} has no rows to check against")
    log.info("the bundle reproduces %d predictions of %s, the furthest within %.1e", rows, path, largest)


def _probabilities(batch: Batch, column: str) -> NDArray[np.float64]:
    text = batch.frame[column].cast(pl.String).str.strip_chars().str.replace(",", ".")
    values = text.cast(pl.Float64, strict=False).to_numpy()
    if (bad := np.flatnonzero(~((values >= 0) & (values <= 1)))).size:
        raise FwfmError(
            f"{batch.where(int(bad[0]))}: the last column, {column!r}, must be a probability from 0 to 1"
        )
    return values
