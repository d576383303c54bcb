"""The NULL rows that rare features do not train. The mean of a field's rows would underbid."""

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fwfm.encoding.encoded import Encoded, Ids, Integers, Tails
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.networks.base import Network
from fwfm_export.networks.cells import Cells
from fwfm_export.training.loss import Loss

NULL_SHARE, NULL_ROWS, MOST_NULL_SHARE = 0.005, 200, 0.03
SAMPLE_ROWS = 100_000
SAMPLE_VALUES = 1 << 24  # over all fields' turns
HIDDEN_SHARE = 0.1  # of the other fields, so that several NULL rows also fit together
PRIOR = 1e-3  # of the mean curvature: holds a row where it is in directions that hardly matter
LEAST_PRIOR = 1e-3
NEWTON_STEPS = 4


class NullRows:
    """Trains the NULL row of each field that has too few rare features to do it."""

    def __init__(self, offsets: Integers, train: StoredExamples) -> None:
        self._nulls = offsets.astype(np.int32)
        self._loss = Loss.of(train.outcomes)
        self._sample = train.sample(SAMPLE_ROWS)
        at_null = self._sample.encoded.ids == self._nulls
        self._natural = np.average(at_null, 0, self._sample.outcomes.logged)
        wanted = min(max(NULL_SHARE, NULL_ROWS / train.outcomes.logged.sum()), MOST_NULL_SHARE)
        self._shares = np.maximum(wanted - self._natural, 0)

    def hide_some(self, ids: Ids, random: np.random.Generator) -> None:
        """Sends a small share of each such field's values to NULL; of a list, one member."""
        fields = np.repeat(np.arange(len(self._nulls)), random.binomial(len(ids), self._shares))
        ids[random.integers(len(ids), size=len(fields)), fields] = self._nulls[fields]

    @torch.no_grad()
    def fit(self, network: Network) -> None:
        """Makes rows with a field hidden score as nearly as they can as they do whole. Steps stop short."""
        name = "linear" if "linear" in network.tables else "embeddings"
        device = network.bias.device
        size = max(SAMPLE_VALUES // (network.values_per_row() * network.fields), 256)
        sample = next(self._sample.split(size))
        targets = network.logits(network.pooled(Cells.of(sample.encoded, device))) + self._loss.offset
        _, impressions = self._loss.targets(sample.outcomes)
        weights = torch.from_numpy(impressions / impressions.mean()).to(targets)
        others = np.random.default_rng(0).random(sample.encoded.ids.shape) < HIDDEN_SHARE

        for field in np.flatnonzero(self._shares > self._natural).tolist():
            hidden = self._hide(sample.encoded, others | (np.arange(network.fields) == field))
            rows = network.pooled(Cells.of(hidden, device))
            with torch.enable_grad():
                rows[name].requires_grad_()
                logits = network.logits(rows) + self._loss.offset
                (slopes,) = torch.autograd.grad(logits.sum(), rows[name])
            change = _best_change(logits, slopes[field], targets.sigmoid(), weights)
            network.tables[name][self._nulls[field]] += change

    def _hide(self, encoded: Encoded, cells: NDArray[np.bool_]) -> Encoded:
        hidden = msgspec.structs.replace(encoded, ids=np.where(cells, self._nulls, encoded.ids))
        if encoded.tails is not None:
            lengths = encoded.tails.lengths
            members = np.where(
                cells.repeat(lengths.ravel()), hidden.ids.repeat(lengths.ravel()), encoded.tails.ids
            )
            hidden.tails = Tails(lengths, members)
        return hidden


def _best_change(logits: Tensor, slopes: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """By Newton's method: the logits [b] are linear in one row, with these slopes [b, width]."""
    change = torch.zeros_like(slopes[0])
    identity = torch.eye(slopes.shape[1]).to(slopes)
    for _ in range(NEWTON_STEPS):
        predicted = (logits + slopes @ change).sigmoid()
        curvature = (slopes.T * (weights * predicted * (1 - predicted))) @ slopes
        prior = identity * (PRIOR * curvature.diagonal().mean() + LEAST_PRIOR)
        pull = (weights * (targets - predicted)) @ slopes
        step = torch.linalg.solve(curvature + prior, pull - prior @ change)
        change += step / (slopes @ step).square().mean().sqrt().clamp(min=1)  # it overshoots from afar
    return change
