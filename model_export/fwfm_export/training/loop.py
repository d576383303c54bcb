"""The training loop that every model shares."""

import copy
import logging
import math
import time
from dataclasses import dataclass, field

import torch

from fwfm.errors import FwfmError
from fwfm_export import processes
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.networks.base import Network
from fwfm_export.progress import Progress
from fwfm_export.training.feed import Feed
from fwfm_export.training.loss import Figures
from fwfm_export.training.options import Options
from fwfm_export.training.replicas import Replicas
from fwfm_export.training.step import Learner
from fwfm_export.training.stopping import Judge

log = logging.getLogger(__name__)

ROWS_PER_CHECK = 2_000_000  # longer epochs are validated several times
SNAPSHOTS_PER_CHECK = 4
COUNTED_EPOCH_STEPS = 100  # an epoch goes over a few rows of large counts until it has taken so many
DIVERGED = 3.0  # a log loss; tossing a coin gives 0.69


@dataclass
class Attempt:
    """Training with one L2 and one size of vectors. Whenever it stops, `network` is the best it has seen."""

    l2: float
    dim: int
    batch_size: int
    network: Network
    slope: float = 1.0  # on the network's logits, that suits the validation rows
    gains: dict[str, Figures] = field(default_factory=dict)  # that are multiplied into the network's tables
    valid_loss: float = math.inf
    history: list[dict[str, float]] = field(default_factory=list)
    kept_epoch: float = 0.0
    epochs: int = 0
    rows_per_second: float = 0.0
    interrupted: bool = False

    @property
    def losses(self) -> list[float]:
        return [entry["valid_loss"] for entry in self.history]


def run_epochs(
    attempt: Attempt, learner: Learner, train: StoredExamples, judge: Judge, options: Options, shown: Progress
) -> None:
    passes = _passes_per_epoch(train, learner.batch_size)
    epoch_steps = max(processes.from_each(passes * train.batch_count(learner.batch_size)))
    checks = max(processes.from_each(math.ceil(passes * len(train) / ROWS_PER_CHECK)))  # in an epoch
    last_step = options.epochs * epoch_steps
    check_steps = math.ceil(epoch_steps / checks)
    replicas = Replicas(learner) if processes.count() > 1 else None
    seconds = 0.0

    def show() -> None:
        """Training is expected to last until the end of the next epoch."""
        epoch = learner.steps // epoch_steps + 1
        note = f"epoch {epoch}"
        if attempt.history:
            note += f", validation loss {attempt.valid_loss:.5f}"
        shown.reach(learner.steps / min((epoch + 1) * epoch_steps, last_step), note)

    feed = Feed(train, learner.batch_size, options.seed, before_span=show)
    try:
        while learner.steps < last_step and not judge.has_stalled(attempt.losses, check_steps, epoch_steps):
            started = time.perf_counter()
            train_loss = _take_steps(learner, replicas, feed, min(check_steps, last_step - learner.steps))
            seconds += time.perf_counter() - started
            attempt.rows_per_second = learner.rows_seen * processes.count() / seconds
            if not train_loss < DIVERGED:
                raise _divergence(train_loss, options)
            _check(attempt, learner.averaged, judge, learner.steps / epoch_steps, train_loss)
    finally:
        if not attempt.history:
            learner.add_to_average()
        attempt.gains = learner.gains()
        attempt.epochs = math.ceil(learner.steps / epoch_steps)
    if not attempt.valid_loss < 2 * judge.base_loss:
        raise _divergence(attempt.losses[-1], options)


def _take_steps(learner: Learner, replicas: Replicas | None, feed: Feed, steps: int) -> float:
    """Gives their mean loss."""
    loss = 0.0
    impressions = learner.impressions_seen
    snapshot_steps = math.ceil(steps / SNAPSHOTS_PER_CHECK)
    for start in range(0, steps, snapshot_steps):
        taken = min(snapshot_steps, steps - start)
        loss += replicas.learn(feed, taken) if replicas else learner.learn(feed.spans(taken))
        learner.add_to_average()
    return processes.total(loss) / processes.total(learner.impressions_seen - impressions)


def _check(attempt: Attempt, averaged: Network, judge: Judge, epoch: float, train_loss: float) -> None:
    """Of two models that only chance tells apart, the later is kept."""
    slope, metrics = judge.validate(averaged)
    if metrics.log_loss < min(attempt.losses, default=math.inf) + judge.chance:
        best = copy.deepcopy(averaged)  # whole before it replaces the last, in case of Ctrl-C
        attempt.network, attempt.slope, attempt.valid_loss = best, slope, metrics.log_loss
        attempt.kept_epoch = epoch
    entry = {
        "epoch": epoch,
        "train_loss": train_loss,
        "valid_loss": metrics.log_loss,
        "valid_auc": 0.5 if metrics.auc is None else metrics.auc,
    }
    attempt.history.append(entry)
    line = "epoch %.3g: training loss %.5f, validation loss %.5f, AUC %.5f, %s rows/s"
    log.debug(line, *entry.values(), f"{attempt.rows_per_second:,.0f}")


def _passes_per_epoch(train: StoredExamples, batch_size: int) -> int:
    """One, unless a few rows count many impressions: they need steps as the log that they sum up would."""
    impressions_per_row = train.outcomes.logged.sum() / len(train)
    return max(int(min(impressions_per_row, COUNTED_EPOCH_STEPS / train.batch_count(batch_size))), 1)


def _divergence(loss: float, options: Options) -> FwfmError:
    return FwfmError(
        f"training diverged (log loss {loss:.3g}); give a --learning-rate below {options.learning_rate:g}"
    )


def require_device(options: Options) -> None:
    if options.device == "cuda" and processes.launched_count() > 1:
        raise FwfmError("under torchrun, training runs on CPUs only; use --device cpu, or one process")
    if options.device == "cuda" and not torch.cuda.is_available():
        raise FwfmError("--device cuda needs a GPU and a CUDA build of torch; use --device cpu")
