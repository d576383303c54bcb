"""`fwfm report`: what a model has learnt, and how well it fits a log."""

import logging
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwfm.encoding.encoded import Encoded, Integers
from fwfm.metrics import measure
from fwfm.model.model import Model
from fwfm.outcomes import Outcomes
from fwfm_export import scoring
from fwfm_export.analysis import curves, interactions
from fwfm_export.analysis.page import render
from fwfm_export.analysis.sample import Sampler
from fwfm_export.data import Paths, Table
from fwfm_export.data.outcomes import OutcomeReader
from fwfm_export.data.output import whole_or_absent
from fwfm_export.evaluation import outcome_columns
from fwfm_export.examples import Examples

log = logging.getLogger(__name__)

# The work on pairs grows with rows × fields², so wide models get a smaller sample.
PAIR_BUDGET, FEWEST_SAMPLED, MOST_SAMPLED = 400_000_000, 5_000, 1_000_000


def report(
    bundle: str | Path,
    data: Paths,
    out: str | Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The report's numbers, ready for JSON. With `out`, they are also drawn there as one HTML page.

    Quality is measured on all rows of `data`; the figures of fields and pairs, on a uniform sample.
    """
    model, table = scoring.open_scoring(bundle, data, options)
    if out is not None:
        scoring.refuse_to_replace(Path(out), bundle, table)
    outcomes, probabilities, sample = _read(model, table)
    log.info("scored %d rows; measuring pairs of fields on %d of them", len(outcomes), len(sample))
    manifest = model.manifest
    numbers = {
        "version": manifest.version,
        "model": manifest.model,
        "metrics": measure(outcomes, probabilities).model_dump(),
        "clicks": round(outcomes.clicks.sum().item()),
        "sample_rows": len(sample),
        **_pairs(model, Path(bundle), sample),
        "fields": _fields(model, sample),
        "calibration": curves.calibration(outcomes, probabilities),
        "roc": curves.roc(outcomes, probabilities),
        "learning_curve": manifest.training.history if manifest.training else [],
    }
    if out is not None:
        with whole_or_absent(Path(out)) as file:
            file.write(render(numbers).encode())
    return numbers


def _read(model: Model, table: Table) -> tuple[Outcomes, NDArray[np.float32], Examples]:
    size = min(max(PAIR_BUDGET // len(model.manifest.fields) ** 2, FEWEST_SAMPLED), MOST_SAMPLED)
    sampler = Sampler(model.vocabulary, size)
    reader = OutcomeReader(outcome_columns(model, table), table.options.sampled_at)
    probabilities = []
    for batch, scores in scoring.scored(model, table, reader.columns.names, fields=reader.columns.amounts):
        reader.add(batch)
        sampler.add(batch)
        probabilities.append(scores)
    outcomes = reader.outcomes(table)
    rows, encoded = sampler.sample()
    return outcomes, np.concatenate(probabilities), Examples(encoded, outcomes[rows])


def _pairs(model: Model, bundle: Path, sample: Examples) -> dict[str, Any]:
    information, by_chance = interactions.mutual_information(sample, model.manifest.fields)
    strength = interactions.learned_strength(model, sample)
    learnt = {"strength": strength if strength.any() else None, "r": interactions.pair_weights(bundle)}
    beyond = np.maximum(information - by_chance, 0)
    figures = {"mutual_information": information, "beyond_chance": beyond, **learnt}
    return {
        "correlation": {name: interactions.pearson(information, each) for name, each in learnt.items()},
        "correlation_beyond_chance": {
            name: interactions.pearson(beyond, each) for name, each in learnt.items()
        },
        "pairs": [
            {"fields": list(pair)}
            | {name: None if each is None else float(each[place]) for name, each in figures.items()}
            for place, pair in enumerate(combinations(model.manifest.names, 2))
        ],
    }


def _fields(model: Model, sample: Examples) -> list[dict[str, Any]]:
    vocabulary = model.vocabulary
    shares = np.average(_at_null(sample.encoded, vocabulary.offsets), 0, sample.outcomes.weights).tolist()
    return [
        {
            "name": field.name,
            "kind": field.kind,
            "vocabulary_size": size,
            "null_share": 0.0 if field.transform == "scale" else share,  # its one row is not a NULL
        }
        for field, size, share in zip(vocabulary.fields, vocabulary.sizes, shares, strict=True)
    ]


def _at_null(encoded: Encoded, nulls: Integers) -> NDArray[np.bool_]:
    """[rows, n]. A list is at NULL if all its members are."""
    at_null = np.asarray(encoded.ids == nulls)
    if encoded.tails is not None:
        cells = np.arange(at_null.size).repeat(encoded.tails.lengths.ravel())
        at_null.flat[cells[~np.isin(encoded.tails.ids, nulls)]] = False
    return at_null
