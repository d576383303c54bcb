"""Finds the L2 and the size of the vectors, where the user gave none, by training several times."""

import logging
from collections.abc import Iterator

from fwfm_export import processes
from fwfm_export.dataset.dataset import Dataset
from fwfm_export.progress import progress
from fwfm_export.training.loop import Attempt, run_epochs
from fwfm_export.training.models import Unsuitable, build_network
from fwfm_export.training.nulls import NullRows
from fwfm_export.training.options import USUAL_DIM, Options
from fwfm_export.training.quick.learner import QuickLearner, has_quick_step
from fwfm_export.training.step import Learner
from fwfm_export.training.stopping import Judge

log = logging.getLogger(__name__)

USUAL_L2 = 15.0
L2_FACTOR = 3.0
OVERCONFIDENT = 0.95  # a calibration slope
# L2 is searched where it matters and costs little: few impressions of the rarer class, and few values in all.
SEARCHED_CLASS, SEARCHED_VALUES = 30_000, 5_000_000

LARGER_DIM = 32
# Of the base rate's loss. Above it, luck in the clicks limits a model long before the size of its vectors.
PREDICTABLE = 0.85
CLEAR_GAIN = 0.02  # of the validation loss: worth vectors that take longer to serve
CLEAR_CHANCES = 5


class Search:
    """Attempts at training on one dataset."""

    def __init__(self, dataset: Dataset, nulls: NullRows, options: Options) -> None:
        self._dataset = dataset
        self._nulls = nulls
        self._options = options
        self._judge = Judge(dataset)
        self._attempts: list[Attempt] = []

    def run(self) -> Attempt:
        """The best attempt, not yet calibrated. Ctrl-C ends the search, and marks the result."""
        interrupted = False
        try:
            for l2 in self._strengths():
                self._try(l2, self._options.dim or USUAL_DIM)
            if self._may_gain_from_larger_vectors():
                self._try_larger_vectors()
        except KeyboardInterrupt:
            if not self._attempts or processes.count() > 1:  # the others are elsewhere in their exchanges
                raise
            interrupted = True
        best = self._best()
        best.interrupted = interrupted
        line = "keeping epoch %.3g of --l2 %g --dim %d, with validation loss %.5f"
        log.info(line, best.kept_epoch, best.l2, best.dim, best.valid_loss)
        return best

    def _try(self, l2: float, dim: int) -> None:
        log.debug("training with --l2 %g --dim %d", l2, dim)
        dataset = self._dataset
        options = self._options.model_copy(update={"dim": dim})
        network = build_network(dataset.vocabulary, options, round(processes.total(len(dataset.train))))
        kind = QuickLearner if has_quick_step(network, options.device) else Learner
        learner = kind(network, dataset.vocabulary, dataset.train, self._nulls, options, l2)
        attempt = Attempt(l2, dim, learner.batch_size, learner.averaged)
        self._attempts.append(attempt)
        with progress("training") as shown:
            run_epochs(attempt, learner, dataset.train, self._judge, options, shown)

    def _try_larger_vectors(self) -> None:
        try:
            self._try(self._best().l2, LARGER_DIM)
        except Unsuitable as error:
            log.info("--dim %d is not tried: %s", LARGER_DIM, error)

    def _best(self) -> Attempt:
        """The first attempt stays unless another beats it beyond chance, and larger vectors must do more."""
        first = self._attempts[0]
        chance = self._judge.chance
        best = min(
            (each for each in self._attempts if each.dim == first.dim), key=lambda each: each.valid_loss
        )
        if first.valid_loss < best.valid_loss + chance:
            best = first
        last = self._attempts[-1]
        clear_gain = max(CLEAR_GAIN * best.valid_loss, CLEAR_CHANCES * chance)
        if last.dim > first.dim and last.valid_loss < best.valid_loss - clear_gain:
            best = last
        return best

    def _strengths(self) -> Iterator[float]:
        """The values of L2 to try. Each has been tried before the next is asked for."""
        if self._options.l2 is not None:
            yield self._options.l2
            return
        yield USUAL_L2
        train = self._dataset.train
        clicks = processes.total(train.outcomes.logged_clicks.sum())
        non_clicks = processes.total(train.outcomes.logged_non_clicks.sum())
        if min(clicks, non_clicks) <= SEARCHED_CLASS and processes.total(train.values) <= SEARCHED_VALUES:
            usual = self._attempts[0]
            factor = L2_FACTOR if usual.slope < OVERCONFIDENT else 1 / L2_FACTOR
            yield USUAL_L2 * factor
            if self._attempts[1].valid_loss < 0.995 * usual.valid_loss:
                yield USUAL_L2 * factor**2

    def _may_gain_from_larger_vectors(self) -> bool:
        if self._options.dim is not None or self._options.model not in ("fm", "fwfm"):
            return False
        # Pairs with a field of few features have no higher rank than that.
        large_fields = sum(size > USUAL_DIM for size in self._dataset.vocabulary.sizes)
        return large_fields >= 2 and self._best().valid_loss < PREDICTABLE * self._judge.base_loss
