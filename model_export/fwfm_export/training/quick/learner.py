"""Lays a learner's weights out for the kernel, and runs that on the workers."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fwfm.encoding.encoded import Floats
from fwfm_export.examples import Examples
from fwfm_export.networks.base import Network
from fwfm_export.networks.fwfm import FwFM
from fwfm_export.training.quick.arrays import (
    DenseWeights,
    SpanRows,
    SparseWeights,
    TaskCounters,
    TileResults,
    Workspace,
)
from fwfm_export.training.quick.kernel import CACHE_LINE, take_steps
from fwfm_export.training.schedule import Schedule
from fwfm_export.training.step import Learner
from fwfm_export.training.threads import without_denormals
from fwfm_export.workers import current_workers

FLOATS_PER_LINE = CACHE_LINE // 4
TILE_VALUES = 6_000  # in a tile's cells, if that leaves it enough rows and a batch few enough tiles
LEAST_TILE_ROWS, MOST_TILES = 16, 64
TILES_PER_THREAD = 2  # with fewer, threads would mostly wait for each other


def has_quick_step(network: Network, device: str) -> bool:
    is_default = type(network) is FwFM and network.linear == "filv" and network.group_weights is None
    return is_default and device == "cpu"


class QuickLearner(Learner):
    """Learns what `Learner` does, but for rounding, for a network that `has_quick_step`."""

    network: FwFM

    def learn(self, spans: Iterable[Examples]) -> float:
        """The next span is read and shuffled while the other threads are at work on this one."""
        self._lay_out_dense()
        self._results.losses[:] = 0
        with ExitStack() as under_way:
            for span in spans:
                schedule = self._prepare(span)
                rows = self._span_rows(span)
                under_way.close()
                under_way.enter_context(self._stepping(rows, schedule))
        return float(self._results.losses.sum())

    @contextmanager
    def _stepping(self, rows: SpanRows, schedule: Schedule) -> Iterator[None]:
        """Other threads begin the steps on entry. This one joins them on exit, even after Ctrl-C."""
        counters = TaskCounters(np.zeros(1, np.int64), np.zeros(1, np.int64))
        arguments = self._sparse, self._dense_weights, rows, schedule, self._results

        def work(own: Workspace) -> None:
            with without_denormals():
                take_steps(*arguments, own, counters)

        mine, *others = self._workspaces
        pool = current_workers().pool
        helpers: list[Future[None]] = [pool.submit(work, own) for own in others] if pool else []
        try:
            yield
        finally:
            try:
                take_steps(*arguments, mine, counters)
            finally:
                for helper in helpers:
                    helper.result()

    def _span_rows(self, span: Examples) -> SpanRows:
        encoded = span.encoded
        weights = np.zeros((0, 0), np.float32)
        tail_starts = np.zeros(0, np.int64)
        tails = np.zeros(0, np.int32)
        if encoded.weights is not None:
            weights = encoded.weights
            tail_starts = np.zeros(encoded.ids.size + 1, np.int64)
        if encoded.tails is not None:
            np.cumsum(encoded.tails.lengths, out=tail_starts[1:])
            tails = encoded.tails.ids
        clicks, impressions = np.array(self._loss.targets(span.outcomes), np.float32)
        return SpanRows(
            encoded.ids, weights, tail_starts, tails, clicks, impressions, self._loss.offset, self.batch_size
        )

    def _lay_out_dense(self) -> None:
        """The kernel keeps these up to date, but others may have changed the weights since it last ran."""
        with torch.no_grad():
            upper = self.network.pair_matrix()
            self._dense_weights.matrix[:] = (upper + upper.T).numpy()
            self._dense_weights.tiled[:] = self.network.field_vectors.repeat(1, self._tile_rows).numpy()

    @property
    def _batch_rows(self) -> int:
        """The most that a batch can have. `--batch-size` may be far more than there are."""
        return min(self.batch_size, self._rows)

    @cached_property
    def _tile_rows(self) -> int:
        fitting = TILE_VALUES / (self.network.fields * self.network.dim)
        rows = max(2 ** round(math.log2(fitting)), LEAST_TILE_ROWS, math.ceil(self._batch_rows / MOST_TILES))
        return int(min(rows, self._batch_rows))

    @cached_property
    def _sparse(self) -> SparseWeights:
        """From now on the network's table and its optimiser's state are views of these rows."""
        adagrad = self.tables["embeddings"]
        k = self.network.dim
        used = k + adagrad.state.shape[1]
        rows = torch.from_numpy(_floats(len(adagrad.table), used + -used % FLOATS_PER_LINE))
        adagrad.table = self.network.tables["embeddings"] = rows[:, :k].copy_(adagrad.table)
        adagrad.state = rows[:, k:used].copy_(adagrad.state)
        slots = rows.numpy().view(np.int32)
        return SparseWeights(rows.numpy(), slots, adagrad.draws.numpy(), np.float32(adagrad.l2))

    @cached_property
    def _dense_weights(self) -> DenseWeights:
        network = self.network
        n = network.fields
        mask = torch.ones(n * (n - 1) // 2) if network.pair_mask is None else network.pair_mask
        return DenseWeights(
            weights=_joined(self.dense.weights),
            squares=_joined(self.dense.squares),
            mask=mask.numpy(),
            matrix=_floats(n, n),
            tiled=_floats(n, self._tile_rows * network.dim),
            l2=np.float32(self.dense.l2),
        )

    @cached_property
    def _results(self) -> TileResults:
        n, k = self.network.field_vectors.shape
        tiles = math.ceil(self._batch_rows / self._tile_rows)
        return TileResults(
            _floats(tiles, n, self._tile_rows * k),
            _floats(tiles, n, n),
            _floats(tiles, n * k + 1),
            np.zeros(tiles),
        )

    @cached_property
    def _workspaces(self) -> list[Workspace]:
        tiles, n, width = self._results.cells.shape
        features = int(self._sizes.max())  # zeros take no memory until they are used
        threads = max(min(current_workers().threads, tiles // TILES_PER_THREAD), 1)
        return [
            Workspace(
                vectors=_floats(n, width),
                scaled=_floats(n, width),
                spread=_floats(width),
                sums=np.zeros((features, self.network.dim), np.float32),
                touched=np.zeros(features, np.int32),
                uses=np.zeros(features, np.float32),
            )
            for _ in range(threads)
        ]


def _floats(*shape: int) -> Floats:
    """Zeros that begin on a line of the cache. numpy, unlike torch, asks for huge pages."""
    size = math.prod(shape)
    memory = np.zeros(size + FLOATS_PER_LINE, np.float32)
    start = -memory.ctypes.data % CACHE_LINE // memory.itemsize
    return memory[start : start + size].reshape(shape)


def _joined(tensors: list[Tensor]) -> Floats:
    """One vector, of which the tensors become views."""
    whole = torch.cat([each.detach().flatten() for each in tensors])
    for each, piece in zip(tensors, torch.split(whole, [each.numel() for each in tensors]), strict=True):
        each.data = piece.view_as(each)
    return whole.numpy()
