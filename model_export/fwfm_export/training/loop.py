"""The training loop that every model shares."""

import copy
import logging
import math
import time
from itertools import islice

import numpy as np

from fwfm.errors import FwfmError
from fwfm_export.dataset.dataset import Dataset
from fwfm_export.metrics import log_loss
from fwfm_export.training.calibration import validate
from fwfm_export.training.learner import Learner
from fwfm_export.training.models import build_network
from fwfm_export.training.options import Options

log = logging.getLogger(__name__)

ROWS_PER_CHECK = 2_000_000  # longer epochs are validated several times
SNAPSHOTS_PER_CHECK = 4
PATIENCE = 3  # checks
PROGRESS = 0.003  # of what the model has gained over the base rate; less than this is a standstill
LEAST_STEPS = 400  # vectors start small, and need these to find pairs that no single field hints at
DIVERGED = 3.0  # a log loss; tossing a coin gives 0.69


class Attempt:
    """Training at one strength of L2. Whenever it stops, `network` is the best that it has seen."""

    def __init__(self, l2: float) -> None:
        self.l2 = l2
        self.history: list[dict[str, float]] = []
        self.valid_loss, self.slope = math.inf, 1.0
        self.epochs, self.rows_per_second = 0, 0.0

    def run(self, dataset: Dataset, options: Options) -> None:
        learner = Learner(build_network(dataset, options), dataset, options, self.l2)
        self.network, self.batch_size = learner.averaged, learner.batch_size
        try:
            self._train(learner, dataset, options)
        finally:
            if not self.history:
                learner.add_to_average()
            self.epochs = math.ceil(learner.rows_seen / len(dataset.train))

    def _train(self, learner: Learner, dataset: Dataset, options: Options) -> None:
        rows, random = dataset.train, np.random.default_rng(options.seed)
        steps_per_epoch = math.ceil(len(rows) / learner.batch_size)
        steps = math.ceil(steps_per_epoch / math.ceil(len(rows) / ROWS_PER_CHECK))
        batches = (batch for _ in range(options.epochs) for batch in rows.batches(learner.batch_size, random))
        base, seconds, lowest = _base_rate_loss(dataset), 0.0, [math.inf] * PATIENCE

        while learner.steps < options.epochs * steps_per_epoch:
            started, seen, loss = time.perf_counter(), learner.rows_seen, learner.network.bias.new_zeros(())
            for step, (ids, labels) in enumerate(islice(batches, steps), 1):
                loss += learner.step(ids, labels)
                if step % math.ceil(steps / SNAPSHOTS_PER_CHECK) == 0 and step < steps:
                    learner.add_to_average()
            learner.add_to_average()
            train_loss = loss.item() / (learner.rows_seen - seen)
            seconds += time.perf_counter() - started
            self.rows_per_second = learner.rows_seen / seconds
            if not train_loss < DIVERGED:
                raise _divergence(train_loss, options)
            self._check(learner, dataset, train_loss)
            lowest.append(self.valid_loss)
            gained = lowest[-1 - PATIENCE] - self.valid_loss
            if learner.steps >= LEAST_STEPS and gained < PROGRESS * max(base - self.valid_loss, base / 30):
                break
        if not self.valid_loss < 2 * base:
            raise _divergence(self.history[-1]["valid_loss"], options)

    def _check(self, learner: Learner, dataset: Dataset, train_loss: float) -> None:
        slope, valid = validate(learner.averaged, dataset)
        if valid.log_loss < self.valid_loss:
            best = copy.deepcopy(learner.averaged)  # whole before it replaces the last, in case of Ctrl-C
            self.network, self.slope, self.valid_loss = best, slope, valid.log_loss
        entry = {
            "epoch": learner.rows_seen / len(dataset.train),
            "train_loss": train_loss,
            "valid_loss": valid.log_loss,
            "valid_auc": 0.5 if valid.auc is None else valid.auc,
        }
        self.history.append(entry)
        line = "epoch %.3g: training loss %.5f, validation loss %.5f, AUC %.5f, %s rows/s"
        log.info(line, *entry.values(), f"{self.rows_per_second:,.0f}")


def _base_rate_loss(dataset: Dataset) -> float:
    rate, valid = np.average(dataset.train.labels, weights=dataset.train.weights()), dataset.valid
    return log_loss(valid.labels, np.full(len(valid), rate), valid.sampled_at)


def _divergence(loss: float, options: Options) -> FwfmError:
    return FwfmError(
        f"training diverged (log loss {loss:.3g}); give a --learning-rate below {options.learning_rate:g}"
    )
