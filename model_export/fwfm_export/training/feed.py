"""The training rows, epoch after epoch."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.examples import Examples

SPAN_STEPS = 64  # Ctrl-C waits for a span's end


class Feed:
    """Gives spans: the rows of several batches at once, of which only the last may be short."""

    def __init__(
        self,
        train: StoredExamples,
        batch_size: int,
        seed: int,
        before_span: Callable[[], None] = lambda: None,
    ) -> None:
        self._before_span = before_span
        self._train = train
        self._batch_size = batch_size
        self._random = np.random.default_rng(seed)
        self._spans: Iterator[Examples] = iter(())
        self._left: Examples | None = None  # of a span that was cut

    def spans(self, steps: int) -> Iterator[Examples]:
        """The rows of the next `steps` batches."""
        while steps:
            self._before_span()
            span = self._next_span()
            rows = steps * self._batch_size
            if len(span) > rows:
                self._left = span.take(np.arange(rows, len(span)))
                span = next(span.split(rows))
            steps -= math.ceil(len(span) / self._batch_size)
            yield span

    def _next_span(self) -> Examples:
        span = self._left or next(self._spans, None)
        self._left = None
        if span is None:
            self._spans = self._train.batches(SPAN_STEPS * self._batch_size, self._random)
            span = next(self._spans)
        return span
