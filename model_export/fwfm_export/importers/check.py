"""Holds an imported model to the predictions of its source."""

import logging
from pathlib import Path

import numpy as np

from fwfm.bundle.manifest import Field
from fwfm.errors import FwfmError
from fwfm.model.model import Model
from fwfm_export.data import open_table
from fwfm_export.evaluation import read_probabilities
from fwfm_export.scoring import scored

log = logging.getLogger(__name__)

# Room for predictions printed to six decimals, and for the source's own float32 arithmetic.
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 1e-6, 1e-5


def check_predictions(path: Path, model: Model) -> None:
    table = open_table(path)
    column = table.columns[-1]
    manifest = model.manifest
    if column in map(table.resolve, manifest.names):
        raise FwfmError(
            f"the last column of {path} must be the source's predictions, but is the field {column!r}"
        )
    rows = 0
    largest = 0.0
    for batch, probabilities in scored(model, table, fields=[Field(name=column, transform="number")]):
        expected = read_probabilities(batch, column)
        corrected = probabilities.astype(np.float64)
        # The source never applied the correction for sampling, so it is taken out again.
        ours = corrected / (corrected + manifest.sampling_rate * (1 - corrected))
        errors = np.abs(ours - expected)
        wrong = np.flatnonzero(errors > ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * expected)
        if wrong.size:
            row = int(wrong[0])
            raise FwfmError(
                f"{batch.where(row)}: the source predicted {expected[row]:.7g}, the bundle {ours[row]:.7g} "
                f"({wrong.size} of {rows + len(expected)} rows read differ), so nothing was written; "
                "compare the order of the fields, of each field's rows (NULL first) and of the pair weights"
            )
        rows += len(expected)
        largest = max(largest, errors.max())
    if not rows:
        raise FwfmError(f"{path} has no rows to check against")
    log.info("the bundle reproduces %d predictions of %s, the furthest within %.1e", rows, path, largest)
