"""How much of some rows a vocabulary knows. Servers compare their traffic with these shares."""

import logging
from dataclasses import dataclass

import numpy as np

from fwfm.encoding.vocabulary import Vocabulary
from fwfm_export.dataset.log import ClickLog, Part, encode
from fwfm_export.dataset.rows import StoredExamples

logger = logging.getLogger(__name__)

ROWS_CONSULTED = 10_000


@dataclass(frozen=True)
class Coverage:
    """Each field's share of the impressions."""

    null_ratio: dict[str, float]  # with a value outside the vocabulary; of a list, with all its members so
    missing_ratio: dict[str, float]


def measure_coverage(log: ClickLog, part: Part, vocabulary: Vocabulary) -> Coverage:
    """The encoder counts rows, so rows of about equal weight are counted together."""
    names = [field.name for field in vocabulary.fields]
    totals = np.zeros((2, len(names)))
    for place, columns in log.spool.chunks(names, part.rows):
        weights = part.outcomes.weights[place].astype(np.float64)
        bands = np.floor(np.log2(weights))
        for band in np.unique(bands):
            chosen = np.flatnonzero(bands == band)
            cells = {name: column.take(chosen) for name, column in columns.items()}
            counts = np.zeros(totals.shape, np.int64)
            with log.spool.locating(part.rows[place][chosen]):
                encode(vocabulary, cells, counts)
            totals += counts * weights[chosen].mean()
    null, missing = np.minimum(totals / part.outcomes.weights.sum(), 1).tolist()
    return Coverage(dict(zip(names, null, strict=True)), dict(zip(names, missing, strict=True)))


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
