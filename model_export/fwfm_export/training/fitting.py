"""From a dataset to a finished checkpoint: train on most rows, calibrate, and then learn the others."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from fwfm.encoding.vocabulary import Vocabulary
from fwfm.heap import trim_heap
from fwfm_export import processes
from fwfm_export.dataset.columns import frequent_features
from fwfm_export.dataset.dataset import Dataset, by_recency
from fwfm_export.dataset.log import ClickLog, Part
from fwfm_export.dataset.merging import merged
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.dataset.scratch import open_scratch
from fwfm_export.training.calibration import calibrate, match_level, stored_logits
from fwfm_export.training.checkpoint import Checkpoint, Memory
from fwfm_export.training.loop import Attempt
from fwfm_export.training.loss import Loss, sigmoid
from fwfm_export.training.nulls import NullRows
from fwfm_export.training.options import Options
from fwfm_export.training.records import Validation
from fwfm_export.training.search import Search
from fwfm_export.training.sightings import first_sightings
from fwfm_export.updating.features import grow
from fwfm_export.updating.learning import learn, score_rows, sum_by_feature
from fwfm_export.updating.level import follow_level

log = logging.getLogger(__name__)

LEVEL_SAMPLE = 200_000  # impressions
UNKNOWN_LEVEL = 1.0  # a variance of the logit, so wide that the latest rows alone decide


@dataclass(frozen=True)
class Fitted:
    """`validation` is of the model before it learnt any held-out rows."""

    checkpoint: Checkpoint
    attempt: Attempt
    validation: Validation
    rows: int  # that trained it, in all processes
    click_rate: float  # likewise


def fit(dataset: Dataset, options: Options) -> Fitted:
    """A calibrated model of the training rows."""
    nulls = NullRows(dataset.vocabulary.offsets, dataset.train)
    attempt = Search(dataset, nulls, options).run()
    trim_heap()
    settled = {
        "l2": attempt.l2,
        "dim": attempt.dim,
        "batch_size": attempt.batch_size,
        "min_count": dataset.min_count,
    }
    checkpoint = _checkpoint(dataset, attempt, nulls, options.model_copy(update=settled))
    probabilities = sigmoid(stored_logits(checkpoint.network, dataset.valid))
    outcomes = dataset.train.outcomes
    return Fitted(
        checkpoint,
        attempt,
        Validation(dataset.valid.outcomes, probabilities),
        rows=round(processes.total(len(outcomes))),
        click_rate=processes.total(outcomes.clicks.sum()) / processes.total(outcomes.weights.sum()),
    )


def finish(fitted: Fitted, dataset: Dataset) -> Checkpoint:
    """With the held-out rows learnt too, and with the level of the latest rows if they have times."""
    checkpoint = fitted.checkpoint
    trim_heap()
    if dataset.held_out is not None:
        log.debug("learning the %s validation rows too", f"{len(dataset.held_out):,}")
        if processes.count() > 1:
            checkpoint = _with_gathered(checkpoint, dataset.valid)
        elif checkpoint.options.hashes_ids:
            checkpoint = _trained_again(fitted, dataset)
        else:
            checkpoint = _with_held_out(checkpoint, dataset.log, dataset.held_out)
    if dataset.log.times is not None:
        checkpoint.memory = checkpoint.memory.model_copy(update={"level_variance": UNKNOWN_LEVEL})
        follow_level(checkpoint, dataset.log, dataset.log.all)
    return checkpoint


def _checkpoint(dataset: Dataset, attempt: Attempt, nulls: NullRows, options: Options) -> Checkpoint:
    network = attempt.network
    train = dataset.train
    vocabulary = dataset.vocabulary
    logits = calibrate(network, attempt.slope, train)
    nulls.fit(network)
    parts = Loss.of(train.outcomes).derivatives_in_parts(logits, train.outcomes)
    curvature = np.concatenate([curvatures for _, curvatures in parts])

    scales = network.powers()
    variances = [
        np.full((network.fields, table.shape[1]), attempt.slope ** (2 * scales.get(name, 0)))
        * attempt.gains.get(name, 1) ** 2
        for name, table in network.tables.items()
    ]
    evidence = sum_by_feature(train, curvature, 2, vocabulary.size)
    processes.add_up(torch.from_numpy(evidence))
    sightings, waiting = first_sightings(vocabulary, dataset.counts)
    return Checkpoint(
        network=network.move_to("cpu"),
        vocabulary=vocabulary,
        options=options,
        evidence=evidence,
        variances=np.hstack(variances) / max(attempt.l2, 1),
        sightings=sightings,
        waiting=waiting,
        memory=Memory(
            impressions=processes.total(dataset.log.all.outcomes.logged.sum()),
            level_variance=1 / (processes.total(curvature.sum()) + 1),
        ),
    )


def _with_held_out(checkpoint: Checkpoint, source: ClickLog, held_out: Part) -> Checkpoint:
    counts = source.count_all(checkpoint.vocabulary.fields, held_out)
    checkpoint = grow(checkpoint, counts, ageing=0).checkpoint
    held_out = merged(source, checkpoint.vocabulary, held_out)
    with open_scratch() as scratch:
        examples = source.examples(checkpoint.vocabulary, held_out)
        stored = StoredExamples(
            scratch, examples, len(held_out), np.random.default_rng(checkpoint.options.seed)
        )
        learn(checkpoint, score_rows(checkpoint, stored))
    trim_heap()
    if source.times is None:
        _level_by_all_rows(checkpoint, source)
    return checkpoint


def _with_gathered(checkpoint: Checkpoint, held_out: StoredExamples) -> Checkpoint:
    """Under torchrun the held-out rows come encoded, and so add no features. Hashed models skip them."""
    if not checkpoint.options.hashes_ids:
        learn(checkpoint, score_rows(checkpoint, held_out))
    return checkpoint


def _level_by_all_rows(checkpoint: Checkpoint, source: ClickLog) -> None:
    """Predicted clicks are made to equal the log's. Impressions at even steps stand for them all."""
    whole = source.all
    loss = Loss.of(whole.outcomes)
    clicks = float(whole.outcomes.logged_clicks.sum())
    running = loss.targets(whole.outcomes)[1].cumsum()
    marks = np.arange(LEVEL_SAMPLE) + np.random.default_rng(0).random(LEVEL_SAMPLE)
    drawn, draws = np.unique(np.searchsorted(running, marks * running[-1] / LEVEL_SAMPLE), return_counts=True)
    logits = checkpoint.logits(source, Part(whole.rows[drawn], whole.outcomes[drawn])) + loss.offset
    checkpoint.network.bias.data += match_level(logits, draws, clicks / running[-1])


def _trained_again(fitted: Fitted, dataset: Dataset) -> Checkpoint:
    """On every row, as validation found best: for a model that can take no new features."""
    source = dataset.log
    first = fitted.attempt
    best_epoch = min(first.history, key=lambda entry: entry["valid_loss"])["epoch"]
    options = fitted.checkpoint.options.model_copy(update={"epochs": math.ceil(best_epoch)})
    random = np.random.default_rng(options.seed)
    part = source.all.having(source.all.outcomes.thinned(options.downsample, random))
    counts = source.count_all(dataset.vocabulary.fields, part)
    features = [frequent_features(each, dataset.min_count).features for each in counts]
    vocabulary = Vocabulary.build(dataset.vocabulary.fields, features)
    part = merged(source, vocabulary, by_recency(source, part))
    assert dataset.held_out is not None
    with open_scratch() as scratch:
        train = StoredExamples(scratch, source.examples(vocabulary, part), len(part), random)
        valid = StoredExamples(scratch, source.examples(vocabulary, dataset.held_out), len(dataset.held_out))
        whole = replace(dataset, vocabulary=vocabulary, counts=counts, train=train, valid=valid)
        nulls = NullRows(vocabulary.offsets, train)
        attempt = Search(whole, nulls, options).run()
        if attempt.interrupted:
            raise KeyboardInterrupt
        return _checkpoint(whole, replace(attempt, slope=first.slope), nulls, options)
