"""`fwfm report`: what a model has learnt, and how well it fits a log."""

import logging
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwfm.metrics import measure
from fwfm.model.model import Model
from fwfm.outcomes import Outcomes
from fwfm_export import scoring
from fwfm_export.analysis import curves, importance, interactions, segments
from fwfm_export.analysis.page import render
from fwfm_export.analysis.sample import Sampler
from fwfm_export.data import Paths, Table
from fwfm_export.data.outcomes import OutcomeColumns, OutcomeReader
from fwfm_export.data.output import whole_or_absent
from fwfm_export.evaluation import no_better_than_base_rate, outcome_columns, segment_columns
from fwfm_export.examples import Examples
from fwfm_export.options import split_names
from fwfm_export.progress import progress

log = logging.getLogger(__name__)

# The work on pairs grows with rows × fields², so wide models get a smaller sample.
PAIR_BUDGET, FEWEST_SAMPLED, MOST_SAMPLED = 400_000_000, 5_000, 1_000_000


def report(
    bundle: str | Path,
    data: Paths,
    out: str | Path | None = None,
    *,
    by: Sequence[str] = (),
    **options: Any,
) -> dict[str, Any]:
    """The report's numbers, ready for JSON. With `out`, they are also drawn there as one HTML page.

    Quality is measured on all rows of `data`; the figures of fields and pairs, on a uniform sample.
    `by` names the columns whose combinations are the segments. By default, important fields take turns.
    """
    model, table = scoring.open_scoring(bundle, data, options)
    if out is not None:
        scoring.refuse_to_replace(Path(out), bundle, table)
    by = list(dict.fromkeys(split_names(by)))
    for name in by:
        table.resolve(name)  # a mistake shows before the long work
    columns = outcome_columns(model, table)
    outcomes, probabilities, sample = _read(model, table, columns)
    log.debug("scored %d rows; measuring pairs of fields on %d of them", len(outcomes), len(sample))
    manifest = model.manifest
    metrics = measure(outcomes, probabilities)
    if no_better_than_base_rate(metrics):
        log.warning("on these rows the model is no better than the base rate")
    importances = importance.field_importances(model.scorer, sample)
    segmenting = segment_columns(model, table, by or segments.default_fields(manifest, importances), columns)
    groupings = [segmenting] if by else [column.to_frame() for column in segmenting]
    numbers = {
        "version": manifest.version,
        "model": manifest.model,
        "metrics": metrics.model_dump(),
        "no_better_than_base_rate": no_better_than_base_rate(metrics),
        "clicks": round(outcomes.clicks.sum().item()),
        "sample_rows": len(sample),
        **_pairs(model, Path(bundle), sample),
        "fields": _fields(model, sample, importances),
        "segments": [
            each for frame in groupings for each in segments.calibration_by(outcomes, probabilities, frame)
        ],
        "calibration": curves.calibration(outcomes, probabilities),
        "roc": curves.roc(outcomes, probabilities),
        "learning_curve": manifest.training.history if manifest.training else [],
    }
    if out is not None:
        with whole_or_absent(Path(out)) as file:
            file.write(render(numbers).encode())
    return numbers


def _read(
    model: Model, table: Table, columns: OutcomeColumns
) -> tuple[Outcomes, NDArray[np.float32], Examples]:
    size = min(max(PAIR_BUDGET // len(model.manifest.fields) ** 2, FEWEST_SAMPLED), MOST_SAMPLED)
    sampler = Sampler(model.vocabulary, size)
    reader = OutcomeReader(columns, table.options.sampled_at)
    probabilities = []
    with progress("scoring") as shown:
        for batch, scores in scoring.scored(model, table, columns.names, fields=columns.amounts):
            reader.add(batch)
            sampler.add(batch)
            probabilities.append(scores)
            shown.reach(batch.done)
    outcomes = reader.outcomes(table)
    rows, encoded = sampler.sample()
    return outcomes, np.concatenate(probabilities), Examples(encoded, outcomes[rows])


def _pairs(model: Model, bundle: Path, sample: Examples) -> dict[str, Any]:
    information, by_chance = interactions.mutual_information(sample, model.manifest.fields)
    strength = interactions.learned_strength(model, sample)
    learnt = {"strength": strength if strength.any() else None, "r": interactions.pair_weights(bundle)}
    beyond = np.maximum(information - by_chance, 0)
    figures = {"mutual_information": information, "beyond_chance": beyond, **learnt}
    effect = importance.pair_effect(model.scorer, sample) if strength.any() else 0.0
    return {
        "pair_effect": effect,
        "pair_effects_negligible": effect < importance.NEGLIGIBLE_PAIR_EFFECT,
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


def _fields(model: Model, sample: Examples, importances: list[importance.Importance]) -> list[dict[str, Any]]:
    vocabulary = model.vocabulary
    shares = np.average(vocabulary.at_null(sample.encoded), 0, sample.outcomes.weights).tolist()
    return [
        {
            "name": field.name,
            "kind": field.kind,
            "importance": found.rise,
            "importance_error": found.error,
            "vocabulary_size": size,
            "null_share": share,
        }
        for field, size, share, found in zip(
            vocabulary.fields, vocabulary.sizes, shares, importances, strict=True
        )
    ]
