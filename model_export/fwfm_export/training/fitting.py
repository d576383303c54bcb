"""A finished network for a dataset: trained, tuned where that is cheap, and calibrated."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fwfm.errors import FwfmError
from fwfm_export.dataset.dataset import Dataset
from fwfm_export.training.calibration import calibrate
from fwfm_export.training.loop import Attempt
from fwfm_export.training.nulls import fit_null_rows
from fwfm_export.training.options import Options

log = logging.getLogger(__name__)

USUAL_L2 = 15.0
L2_FACTOR = 3.0
OVERCONFIDENT = 0.95  # a calibration slope
# L2 is searched where it matters and costs little: few rows of the rarer class, and few values in all.
SEARCHED_CLASS, SEARCHED_VALUES = 30_000, 5_000_000


def fit(dataset: Dataset, options: Options) -> tuple[Attempt, bool]:
    """The best attempt, and whether Ctrl-C cut it short. Its logits are those of the sampled rows."""
    attempts: list[Attempt] = []
    interrupted = False
    with one_thread():
        try:
            for l2 in _strengths(dataset, options, attempts):
                log.info("training with --l2 %g", l2)
                attempts.append(Attempt(l2))
                attempts[-1].run(dataset, options)
        except KeyboardInterrupt:
            if not attempts or not attempts[0].epochs:
                raise
            log.warning("interrupted: keeping the best model so far")
            interrupted = True
        best = min(attempts, key=lambda attempt: attempt.valid_loss)
        if len(attempts) > 1:
            log.info("keeping --l2 %g, with validation loss %.5f", best.l2, best.valid_loss)
        calibrate(best.network, best.slope, dataset.train)
        fit_null_rows(best.network, dataset)
    return best, interrupted


def require_device(options: Options) -> None:
    if options.device == "cuda" and not torch.cuda.is_available():
        raise FwfmError("--device cuda needs a GPU and a CUDA build of torch; use --device cpu")


def _strengths(dataset: Dataset, options: Options, attempts: list[Attempt]) -> Iterator[float]:
    """The values of L2 to try. `attempts` gains each one's outcome before the next is asked for."""
    yield USUAL_L2 if options.l2 is None else options.l2
    rows, clicks = len(dataset.train), int(dataset.train.labels.sum())
    values = rows * len(dataset.vocabulary.fields)
    if options.l2 is None and min(clicks, rows - clicks) <= SEARCHED_CLASS and values <= SEARCHED_VALUES:
        factor = L2_FACTOR if attempts[0].slope < OVERCONFIDENT else 1 / L2_FACTOR
        yield USUAL_L2 * factor
        if attempts[1].valid_loss < 0.995 * attempts[0].valid_loss:
            yield USUAL_L2 * factor**2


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
