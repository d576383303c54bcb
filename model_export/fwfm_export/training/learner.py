"""One step of training, for any network."""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from fwfm_export.dataset.dataset import Dataset
from fwfm_export.dataset.rows import EncodedRows, Ids, Labels
from fwfm_export.networks.base import Network
from fwfm_export.networks.variants import FwFMOnes
from fwfm_export.training.adagrad import FIRST_SQUARES, CompiledRowAdagrad, RowAdagrad
from fwfm_export.training.gradients import training_logits
from fwfm_export.training.nulls import null_shares
from fwfm_export.training.options import Options

DENSE_L2 = 0.1  # of --l2: these weights are few, and every row informs them
WARM_UP_STEPS = 20
LOOSE_STEPS = 200
FULL_RATE_FIELDS = 40  # all fields step at once, so with more of them each must step less


class Learner:
    """Changes `network` in place.

    A table that sets the logit's size directly is read through learnt gains, one per field, which `averaged`
    multiplies in. So each field finds the strength of L2 that suits it, as in FwFM it does by r and w.
    """

    def __init__(self, network: Network, dataset: Dataset, options: Options, l2: float) -> None:
        rows, vocabulary = dataset.train, dataset.vocabulary
        self._rows, self._options, self._vocabulary, self._l2 = len(rows), options, vocabulary, l2
        self.batch_size = options.batch_size or _batch_size(len(rows), network, options.device)
        self._rate = options.learning_rate * min(FULL_RATE_FIELDS / network.fields, 1)
        self._random = np.random.default_rng(options.seed)
        self._null_shares = null_shares(dataset)
        self.steps = self.rows_seen = 0
        clicks = int(rows.labels.sum())
        network.bias.data.fill_(math.log(clicks / (len(rows) - clicks)))
        self.network = network.move_to(options.device)

        counts = self._count_uses(rows)
        adagrad = CompiledRowAdagrad if options.device == "cpu" else RowAdagrad
        nulls = self._tensor(vocabulary.offsets[:, None])
        per_feature = [name for name, at in network.addresses(nulls).items() if at is nulls]
        self._tables = {}
        for name, table in network.tables.items():
            table.mul_(counts[name][:, None] > 0)  # a row that nothing trains must not keep its random start
            self._tables[name] = adagrad(table, counts[name], l2, self._random)

        # FwFM-ones gets none: its vectors serve both terms, so weak fields would lose their pairs.
        self._gains = {
            name: network.bias.new_ones(network.fields if name in per_feature else 1, 1, 1).requires_grad_()
            for name in network.tables
            if name in network.powers() and not isinstance(network, FwFMOnes)
        }
        dense = [*(each for each in network.parameters() if each.requires_grad), *self._gains.values()]
        self._dense = [(weights, torch.full_like(weights, FIRST_SQUARES)) for weights in dense]
        self.averaged, self._snapshots = copy.deepcopy(network), 0

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._options.device, non_blocking=True)

    def _count_uses(self, rows: EncodedRows) -> dict[str, Tensor]:
        """How often an epoch uses each row of each table."""
        tables = self.network.tables
        counts = {name: table.new_zeros(len(table), dtype=torch.long) for name, table in tables.items()}
        for ids, _ in rows.batches(self.batch_size):
            for name, at in self.network.addresses(self._tensor(self._with_nulls(ids))).items():
                counts[name].scatter_add_(0, at.flatten().long(), counts[name].new_ones(1).expand(at.numel()))
        return counts

    def _with_nulls(self, ids: Ids) -> Ids:
        fields = np.repeat(np.arange(len(ids)), self._random.binomial(ids.shape[1], self._null_shares))
        ids[fields, self._random.integers(ids.shape[1], size=len(fields))] = self._vocabulary.offsets[fields]
        return ids

    def step(self, ids: Ids, labels: Labels) -> Tensor:
        """Gives the batch's summed loss."""
        addresses = self.network.addresses(self._tensor(self._with_nulls(ids)))
        epochs = self.rows_seen / self._rows
        rows = {name: self._tables[name].read(at, epochs).requires_grad_() for name, at in addresses.items()}
        scaled = {name: rows[name] * gain for name, gain in self._gains.items()}
        logits = training_logits(self.network, rows | scaled)
        clicks = self._tensor(labels.astype(np.float32))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, clicks, reduction="sum")
        gradients = torch.autograd.grad(loss, [*rows.values(), *(weights for weights, _ in self._dense)])

        self.steps, self.rows_seen = self.steps + 1, self.rows_seen + len(labels)
        rate = self._rate * min(self.steps / WARM_UP_STEPS, 1)
        for (name, at), gradient in zip(addresses.items(), gradients, strict=False):
            self._tables[name].step(at, gradient, rate)
            if self.steps == LOOSE_STEPS:
                self._tables[name].tighten()
        penalty = DENSE_L2 * self._l2 * len(labels) / self._rows
        with torch.no_grad():
            for (weights, squares), gradient in zip(self._dense, gradients[len(rows) :], strict=True):
                gradient = gradient if weights is self.network.bias else gradient.add(weights, alpha=penalty)
                weights.addcdiv_(gradient, squares.addcmul_(gradient, gradient).sqrt(), value=-rate)
        return loss.detach()

    @torch.no_grad()
    def add_to_average(self) -> None:
        """Later weights count for more, in proportion to their place."""
        self._snapshots += 1
        means = self.averaged.weights()
        for name, weights in self.network.weights().items():
            if name in self._gains:
                gains = self._gains[name].view(-1, 1)
                if len(gains) > 1:
                    gains = gains.repeat_interleave(self._tensor(np.array(self._vocabulary.sizes)), 0)
                weights = weights * gains
            means[name].lerp_(weights, 2 / (self._snapshots + 1))


def _batch_size(rows: int, network: Network, device: str) -> int:
    """About fifty steps an epoch, within what keeps the device busy and fits its cache."""
    most_rows, most_values = (2048, 1 << 19) if device == "cpu" else (16384, 1 << 26)
    size = min(max(rows / 50, 128), most_rows, max(most_values / network.values_per_row(), 64))
    return int(2 ** round(math.log2(size)))
