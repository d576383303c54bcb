"""How much of some rows a vocabulary knows. Servers compare their traffic with these shares."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fwfm.encoding.values import are_missing
from fwfm.encoding.vocabulary import Vocabulary
from fwfm_export.dataset.encoding import encode_columns
from fwfm_export.dataset.log import ClickLog, Part
from fwfm_export.dataset.packed import PackedColumn
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.workers import in_parallel

logger = logging.getLogger(__name__)

ROWS_CONSULTED = 10_000


@dataclass(frozen=True)
class Coverage:
    """Each field's share of the impressions."""

    null_ratio: dict[str, float]  # with a value outside the vocabulary; of a list, with all its members so
    missing_ratio: dict[str, float]


def measure_coverage(log: ClickLog, part: Part, vocabulary: Vocabulary) -> Coverage:
    weights = part.outcomes.weights

    def shares(place: int) -> NDArray[np.float64]:
        totals = np.zeros(2)
        for chunk in log.spool.chunks(part.rows):
            column = chunk.column(names[place])
            with chunk.locating(column):
                flags = _null_and_missing(vocabulary, place, column.distinct)
            totals += flags @ np.bincount(column.codes, weights[chunk.place])
        totals /= weights.sum(dtype=np.float64)
        return totals.clip(max=1)

    names = [field.name for field in vocabulary.fields]
    null, missing = np.transpose(list(in_parallel(shares, range(len(names))))).tolist()
    return Coverage(dict(zip(names, null, strict=True)), dict(zip(names, missing, strict=True)))


def _null_and_missing(vocabulary: Vocabulary, place: int, cells: PackedColumn) -> NDArray[np.bool_]:
    """Two rows of flags for the cells of one field, as a server would count them."""
    field = vocabulary.fields[place]
    null = vocabulary.at_null(encode_columns(vocabulary, {field.name: cells}))[:, 0]
    missing = are_missing(field, cells)
    return np.stack([null & ~missing, missing])


def warn_of_nulls(coverage: Coverage, vocabulary: Vocabulary, train: StoredExamples) -> None:
    if max(coverage.null_ratio.values()) <= 0.5:
        return
    in_training = (train.sample(ROWS_CONSULTED).encoded.ids == vocabulary.offsets).mean(0)
    for place, (name, share) in enumerate(coverage.null_ratio.items()):
        if share <= 0.5:
            continue
        if in_training[place] < 0.25:
            cure = "they are new since training: check their spelling, retrain more often, or --ignore it"
        elif all(each.lstrip("-").isdigit() for each in vocabulary.features[place][:100] if each):
            cure = "most are rare: give a quantity in --numeric; else lower --min-count or --ignore it"
        else:
            cure = "most are rare: lower --min-count, log a coarser value, or --ignore it"
        logger.warning("%.0f%% of %s's validation values fall to NULL; %s", 100 * share, name, cure)
