"""The training loop that every model shares."""

import copy
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch

from fwfm.errors import FwfmError
from fwfm.metrics import log_loss
from fwfm_export.dataset.dataset import Dataset
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.examples import Examples
from fwfm_export.networks.base import Network
from fwfm_export.training.calibration import validate
from fwfm_export.training.loss import Figures, Loss
from fwfm_export.training.models import build_network
from fwfm_export.training.nulls import NullRows
from fwfm_export.training.options import Options
from fwfm_export.training.step import Learner

log = logging.getLogger(__name__)

ROWS_PER_CHECK = 2_000_000  # longer epochs are validated several times
SNAPSHOTS_PER_CHECK = 4
PATIENCE = 3  # checks
PROGRESS = 0.003  # of what the model has gained over the base rate; less than this is a standstill
LEAST_STEPS = 400  # vectors start small, and need these to find pairs that no single field hints at
COUNTED_EPOCH_STEPS = 100  # an epoch goes over a few rows of large counts until it has taken so many
CHANCE_NATS = 2.0  # summed over the validation rows
DIVERGED = 3.0  # a log loss; tossing a coin gives 0.69

USUAL_L2 = 15.0
L2_FACTOR = 3.0
OVERCONFIDENT = 0.95  # a calibration slope
# L2 is searched where it matters and costs little: few impressions of the rarer class, and few values in all.
SEARCHED_CLASS, SEARCHED_VALUES = 30_000, 5_000_000


@dataclass
class Attempt:
    """Training at one strength of L2. Whenever it stops, `network` is the best that it has seen."""

    l2: float
    batch_size: int
    network: Network
    slope: float = 1.0  # on the network's logits, that suits the validation rows
    gains: dict[str, Figures] = field(default_factory=dict)  # that are multiplied into the network's tables
    valid_loss: float = math.inf
    history: list[dict[str, float]] = field(default_factory=list)
    epochs: int = 0
    rows_per_second: float = 0.0
    interrupted: bool = False


def search(dataset: Dataset, nulls: NullRows, options: Options) -> Attempt:
    """The best attempt, not yet calibrated. Ctrl-C ends the search, and marks the result."""
    attempts: list[Attempt] = []
    try:
        for l2 in _strengths(dataset, options, attempts):
            log.info("training with --l2 %g", l2)
            network = build_network(dataset.vocabulary, options, len(dataset.train))
            learner = Learner(network, dataset.vocabulary, dataset.train, nulls, options, l2)
            attempts.append(Attempt(l2, learner.batch_size, learner.averaged))
            _run_epochs(attempts[-1], learner, dataset, options)
    except KeyboardInterrupt:
        if not attempts:
            raise
        for attempt in attempts:
            attempt.interrupted = True
    best = min(attempts, key=lambda attempt: attempt.valid_loss)
    if attempts[0].valid_loss < best.valid_loss + _chance(dataset.valid):
        best = attempts[0]
    if len(attempts) > 1:
        log.info("keeping --l2 %g, with validation loss %.5f", best.l2, best.valid_loss)
    return best


def _run_epochs(attempt: Attempt, learner: Learner, dataset: Dataset, options: Options) -> None:
    train, valid = dataset.train, dataset.valid
    passes = _passes_per_epoch(train, learner.batch_size)
    epoch_rows = passes * len(train)
    epoch_steps = passes * train.batch_count(learner.batch_size)
    steps = math.ceil(epoch_steps / math.ceil(epoch_rows / ROWS_PER_CHECK))
    random = np.random.default_rng(options.seed)
    batches = (
        each for _ in range(options.epochs * passes) for each in train.batches(learner.batch_size, random)
    )
    base_loss = log_loss(valid.outcomes, np.full(len(valid), train.outcomes.click_rate))
    seconds = 0.0
    try:
        while learner.rows_seen < options.epochs * epoch_rows and not _stalled(attempt, learner, base_loss):
            started = time.perf_counter()
            train_loss = _take_steps(learner, batches, steps)
            seconds += time.perf_counter() - started
            attempt.rows_per_second = learner.rows_seen / seconds
            if not train_loss < DIVERGED:
                raise _divergence(train_loss, options)
            _check(attempt, learner.averaged, valid, learner.rows_seen / epoch_rows, train_loss)
    finally:
        if not attempt.history:
            learner.add_to_average()
        attempt.gains = learner.gains()
        attempt.epochs = math.ceil(learner.rows_seen / epoch_rows)
    if not attempt.valid_loss < 2 * base_loss:
        raise _divergence(attempt.history[-1]["valid_loss"], options)


def _take_steps(learner: Learner, batches: Iterator[Examples], steps: int) -> float:
    """Gives their mean loss."""
    loss = learner.network.bias.new_zeros(())
    impressions = 0.0
    for step, batch in enumerate(islice(batches, steps), 1):
        loss += learner.step(batch)
        impressions += float(batch.outcomes.logged.sum())
        if step % math.ceil(steps / SNAPSHOTS_PER_CHECK) == 0 and step < steps:
            learner.add_to_average()
    learner.add_to_average()
    return loss.item() / impressions


def _check(
    attempt: Attempt, averaged: Network, valid: StoredExamples, epoch: float, train_loss: float
) -> None:
    slope, metrics = validate(averaged, valid)
    lowest = min((entry["valid_loss"] for entry in attempt.history), default=math.inf)
    if metrics.log_loss < lowest + _chance(valid):
        best = copy.deepcopy(averaged)  # whole before it replaces the last, in case of Ctrl-C
        attempt.network, attempt.slope, attempt.valid_loss = best, slope, metrics.log_loss
    entry = {
        "epoch": epoch,
        "train_loss": train_loss,
        "valid_loss": metrics.log_loss,
        "valid_auc": 0.5 if metrics.auc is None else metrics.auc,
    }
    attempt.history.append(entry)
    line = "epoch %.3g: training loss %.5f, validation loss %.5f, AUC %.5f, %s rows/s"
    log.info(line, *entry.values(), f"{attempt.rows_per_second:,.0f}")


def _chance(valid: StoredExamples) -> float:
    """A lead in validation loss that luck often gives. Within it, the later epoch and the usual L2 stay."""
    return CHANCE_NATS / float(Loss.of(valid.outcomes).per_click * valid.outcomes.weights.sum())


def _stalled(attempt: Attempt, learner: Learner, base_loss: float) -> bool:
    if learner.steps < LEAST_STEPS or len(attempt.history) <= PATIENCE:
        return False
    earlier = min(entry["valid_loss"] for entry in attempt.history[:-PATIENCE])
    lowest = min(entry["valid_loss"] for entry in attempt.history)
    return earlier - lowest < PROGRESS * max(base_loss - lowest, base_loss / 30)


def _passes_per_epoch(train: StoredExamples, batch_size: int) -> int:
    """One, unless a few rows count many impressions: they need steps as the log that they sum up would."""
    impressions_per_row = train.outcomes.logged.sum() / len(train)
    return max(int(min(impressions_per_row, COUNTED_EPOCH_STEPS / train.batch_count(batch_size))), 1)


def _strengths(dataset: Dataset, options: Options, attempts: list[Attempt]) -> Iterator[float]:
    """The values of L2 to try. `attempts` gains each one's outcome before the next is asked for."""
    if options.l2 is not None:
        yield options.l2
        return
    yield USUAL_L2
    outcomes = dataset.train.outcomes
    rarer_class = min(outcomes.logged_clicks.sum(), outcomes.logged_non_clicks.sum())
    if rarer_class <= SEARCHED_CLASS and dataset.train.values <= SEARCHED_VALUES:
        factor = L2_FACTOR if attempts[0].slope < OVERCONFIDENT else 1 / L2_FACTOR
        yield USUAL_L2 * factor
        if attempts[1].valid_loss < 0.995 * attempts[0].valid_loss:
            yield USUAL_L2 * factor**2


def _divergence(loss: float, options: Options) -> FwfmError:
    return FwfmError(
        f"training diverged (log loss {loss:.3g}); give a --learning-rate below {options.learning_rate:g}"
    )


def require_device(options: Options) -> None:
    if options.device == "cuda" and not torch.cuda.is_available():
        raise FwfmError("--device cuda needs a GPU and a CUDA build of torch; use --device cpu")


@contextmanager
def one_thread() -> Iterator[None]:
    """Steps are too short to share out, and sums would round differently with each number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # L2 drives unneeded weights there, where arithmetic is very slow
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
