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
from fwfm.model.manifest import Metrics
from fwfm_export.metrics import measure
from fwfm_export.networks.base import Network
from fwfm_export.training.calibration import Logits, fit_line, fit_shift, sigmoid
from fwfm_export.training.dataset import Dataset
from fwfm_export.training.learner import Learner
from fwfm_export.training.models import build_network
from fwfm_export.training.options import Options
from fwfm_export.training.rows import EncodedRows

log = logging.getLogger(__name__)

ROWS_PER_CHECK = 2_000_000  # longer epochs are validated several times
SNAPSHOTS_PER_CHECK = 4
PATIENCE = 3  # checks
PROGRESS = 0.003  # of what the model has gained over the base rate; less than this is a standstill
LEAST_STEPS = 300  # vectors start small, and need these to find pairs that no single field hints at
DIVERGED = 3.0  # a log loss; tossing a coin gives 0.69
LEVEL_ROWS = 500_000


@dataclass
class Fit:
    network: Network
    batch_size: int
    history: list[dict[str, float]] = field(default_factory=list)
    slope: float = 1.0
    epochs: int = 0
    rows_per_second: float = 0.0
    interrupted: bool = False


def fit(dataset: Dataset, options: Options) -> Fit:
    """The best model found, calibrated, on the CPU. Its logits are those of the sampled training rows."""
    if options.device == "cuda" and not torch.cuda.is_available():
        raise FwfmError("--device cuda needs a GPU and a CUDA build of torch; use --device cpu")
    batch_size = options.batch_size or _batch_size(len(dataset.train), options.device)
    with one_thread():
        learner = Learner(
            build_network(dataset, options), dataset.vocabulary, dataset.train, options, batch_size
        )
        result = Fit(learner.averaged, batch_size)
        try:
            _train(learner, dataset, options, result)
        except KeyboardInterrupt:
            if not learner.steps:
                raise
            log.warning("interrupted: keeping the best model so far")
            result.interrupted = True
            if result.network is learner.averaged:
                learner.add_to_average()
        result.epochs = math.ceil(learner.rows_seen / len(dataset.train))
        _calibrate(result, dataset)
    result.network.move_to("cpu")
    return result


def _train(learner: Learner, dataset: Dataset, options: Options, result: Fit) -> None:
    rows, random = dataset.train, np.random.default_rng(options.seed)
    checks = math.ceil(len(rows) / ROWS_PER_CHECK)
    steps = math.ceil(len(rows) / result.batch_size / checks)
    base = measure(dataset.valid.labels, _base_rate(dataset), dataset.valid.sampled_at).log_loss
    seconds, best = 0.0, [math.inf]  # the lowest validation loss after each check

    for _ in range(options.epochs):
        batches = rows.batches(result.batch_size, random)
        for _ in range(checks):
            started, seen, loss = time.perf_counter(), learner.rows_seen, learner.network.bias.new_zeros(())
            for step, (ids, labels) in enumerate(islice(batches, steps), 1):
                loss += learner.step(ids, labels)
                if step % math.ceil(steps / SNAPSHOTS_PER_CHECK) == 0 or step == steps:
                    learner.add_to_average()
            if learner.rows_seen == seen:
                break
            train_loss = loss.item() / (learner.rows_seen - seen)
            seconds += time.perf_counter() - started
            result.rows_per_second, epoch = learner.rows_seen / seconds, learner.rows_seen / len(rows)
            if not train_loss < DIVERGED:
                raise FwfmError(
                    f"training diverged in epoch {math.ceil(epoch)} (log loss {train_loss:.3g}); "
                    f"give a --learning-rate below {options.learning_rate:g}"
                )

            slope, valid = _validate(learner.averaged, dataset)
            if valid.log_loss < best[-1]:
                result.network, result.slope = copy.deepcopy(learner.averaged), slope
            best.append(min(best[-1], valid.log_loss))
            _record(result, epoch, train_loss, valid)
            gained = best[max(len(best) - 1 - PATIENCE, 0)] - best[-1]
            if learner.steps >= LEAST_STEPS and gained < PROGRESS * max(base - best[-1], base / 30):
                return


def _record(result: Fit, epoch: float, train_loss: float, valid: Metrics) -> None:
    auc = 0.5 if valid.auc is None else valid.auc
    result.history.append(
        {"epoch": epoch, "train_loss": train_loss, "valid_loss": valid.log_loss, "valid_auc": auc}
    )
    log.info(
        "epoch %.3g: training loss %.5f, validation loss %.5f, AUC %.5f, %s rows/s",
        *result.history[-1].values(),
        f"{result.rows_per_second:,.0f}",
    )


def _batch_size(rows: int, device: str) -> int:
    """About a hundred steps an epoch, until batches are large enough to keep the device busy."""
    return int(np.clip(2 ** round(math.log2(rows / 100)), 64, 2048 if device == "cpu" else 16384))


def _base_rate(dataset: Dataset) -> Logits:
    return np.full(len(dataset.valid), np.average(dataset.train.labels, weights=dataset.train.weights()))


def _validate(network: Network, dataset: Dataset) -> tuple[float, Metrics]:
    """The slope that calibration would apply, and the validation metrics after it."""
    valid = dataset.valid
    scores = logits(network, valid) + math.log(dataset.train.sampled_at / valid.sampled_at)
    slope, intercept = fit_line(scores, valid.labels)
    unsampled = sigmoid(slope * scores + intercept + math.log(valid.sampled_at))
    return slope, measure(valid.labels, unsampled, valid.sampled_at)


@torch.no_grad()
def _calibrate(result: Fit, dataset: Dataset) -> None:
    """The level comes from the training rows: they hold most clicks, and their sampling rate is known."""
    network, weights = result.network, result.network.weights()
    for name, power in network.powers().items():
        weights[name].mul_(result.slope**power)
    network.bias.mul_(result.slope)
    network.bias.add_(fit_shift(logits(network, dataset.train, LEVEL_ROWS), dataset.train.labels.mean()))


@torch.no_grad()
def logits(network: Network, rows: EncodedRows, most: int | None = None) -> Logits:
    size, device = max(32768 // network.fields, 256), network.bias.device
    batches = islice(rows.batches(size), most and math.ceil(most / size))
    parts = [network.logits(network.gather(torch.from_numpy(ids).to(device))) for ids, _ in batches]
    return torch.cat(parts).double().cpu().numpy()


def probabilities(network: Network, dataset: Dataset, rows: EncodedRows) -> Logits:
    """What the exported model will give."""
    with one_thread():
        return sigmoid(logits(network, rows) + math.log(dataset.train.sampled_at))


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
