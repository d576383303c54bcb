"""One step of training, for any network and device. It is the definition that the quick step must equal."""

import copy
import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from fwfm.compiled import kernel
from fwfm.encoding.encoded import Integers
from fwfm.encoding.vocabulary import Vocabulary
from fwfm_export import processes
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.examples import Examples
from fwfm_export.networks.base import Network, gradients_of
from fwfm_export.networks.cells import Cells
from fwfm_export.networks.variants import FwFMOnes
from fwfm_export.training.adagrad import NOISE_ROWS, CompiledRowAdagrad, DenseAdagrad, RowAdagrad
from fwfm_export.training.loss import Figures, Loss
from fwfm_export.training.nulls import NullRows
from fwfm_export.training.options import Options
from fwfm_export.training.schedule import Schedule, plan_steps

DENSE_L2 = 0.1  # of --l2: these weights are few, and every row informs them
FULL_RATE_FIELDS = 40  # all fields step at once, so with more of them each must step less


class Learner:
    """Changes `network` in place, and keeps the running average of its weights in `averaged`."""

    def __init__(
        self,
        network: Network,
        vocabulary: Vocabulary,
        train: StoredExamples,
        nulls: NullRows,
        options: Options,
        l2: float,
    ) -> None:
        self.steps = 0
        self.rows_seen = 0
        self.batch_size: int = options.batch_size or processes.from_first(
            _batch_size(len(train), network, options.device)
        )
        self.impressions_seen = 0.0
        self._rows = len(train)
        self.all_rows = processes.total(len(train))
        self._nulls = nulls
        self._loss = Loss.of(train.outcomes)
        self._device = options.device
        self.rate = options.learning_rate * min(FULL_RATE_FIELDS / network.fields, 1)
        self._random = np.random.default_rng(options.seed)
        self._sizes = torch.tensor(vocabulary.sizes, device=options.device)

        click_rate: float = processes.from_first(train.outcomes.click_rate)
        network.bias.data.fill_(math.log(click_rate / (1 - click_rate)))
        self.network = network.move_to(options.device)
        adagrad = CompiledRowAdagrad if options.device == "cpu" else RowAdagrad
        self.tables = {}
        for name, uses in self._count_uses(train).items():
            table = network.tables[name]
            table.mul_(uses[:, None] > 0)  # a row that nothing trains must not keep its random start
            self.tables[name] = adagrad(table, uses, l2, self._random)
        self._gains = _gains(network)
        learnt = [each for each in network.parameters() if each.requires_grad and each is not network.bias]
        self.dense = DenseAdagrad(network.bias, [*learnt, *self._gains.values()], DENSE_L2 * l2)
        self.averaged = copy.deepcopy(network)
        self._snapshots = 0

    def learn(self, spans: Iterable[Examples]) -> float:
        """Cuts each span into batches and learns them in turn. Gives their summed loss. Spans are used up."""
        loss = self.network.bias.new_zeros(())
        for span in spans:
            schedule = self._prepare(span)
            for place, batch in enumerate(span.split(self.batch_size)):
                loss += self._step(batch, schedule, place)
        return loss.item()

    def _step(self, batch: Examples, schedule: Schedule, place: int) -> Tensor:
        cells = Cells.of(batch.encoded, self._device)
        addresses = self.network.addresses(cells.ids)
        per_epoch = float(schedule.per_epoch[place])
        rows = {
            name: self.tables[name].read(at, draw, per_epoch).requires_grad_()
            for (name, at), draw in zip(addresses.items(), schedule.draws[place].tolist(), strict=True)
        }
        pooled = {name: cells.pool(each) for name, each in rows.items()}
        for name, gain in self._gains.items():
            pooled[name] = pooled[name] * gain
        logits = self.network.logits(pooled)

        targets = np.array(self._loss.targets(batch.outcomes), np.float32)
        clicks, impressions = torch.from_numpy(targets).to(self._device)
        shifted = logits.detach() + self._loss.offset
        errors = impressions * shifted.sigmoid() - clicks
        gradients = gradients_of(logits, errors, [*rows.values(), *self.dense.weights])

        rate = float(schedule.rates[place])
        for (name, at), gradient in zip(addresses.items(), gradients, strict=False):
            self.tables[name].step(at, gradient, rate, int(schedule.penalty_columns[place]))
        self.dense.step(gradients[len(rows) :], rate, float(schedule.shares[place]))
        return torch.sum(impressions * torch.nn.functional.softplus(shifted) - clicks * shifted)

    def _prepare(self, span: Examples) -> Schedule:
        """Hides some of the span's values, and plans its steps, which are counted as taken from now on."""
        starts = np.arange(0, len(span), self.batch_size)
        draws = []
        for start in starts:
            self._nulls.hide_some(span.encoded.ids[start : start + self.batch_size], self._random)
            draws.append([self._random.integers(NOISE_ROWS) for _ in self.tables])
        shares = np.diff(starts, append=len(span)) / self.all_rows
        epochs_done = (self.rows_seen + starts) / self._rows
        schedule = plan_steps(self.steps, epochs_done, shares, self.rate, np.array(draws))
        self.steps += len(starts)
        self.rows_seen += len(span)
        self.impressions_seen += float(span.outcomes.logged.sum())
        return schedule

    @torch.no_grad()
    def add_to_average(self) -> None:
        """Later weights count for more, in proportion to their place. The gains are multiplied in."""
        self._snapshots += 1
        means = self.averaged.weights()
        for name, weights in self.network.weights().items():
            if name in self._gains:
                gains = self._gains[name].view(-1, 1)
                if len(gains) > 1:
                    gains = gains.repeat_interleave(self._sizes, 0)
                weights = weights * gains
            means[name].lerp_(weights, 2 / (self._snapshots + 1))

    def gains(self) -> dict[str, Figures]:
        """Each [n, 1], or [1, 1] for a table whose rows no field owns."""
        return {name: gain.detach().view(-1, 1).double().cpu().numpy() for name, gain in self._gains.items()}

    def _count_uses(self, train: StoredExamples) -> dict[str, Tensor]:
        """How often one pass over all rows uses each row of each table."""
        counts = {name: np.zeros(len(table), np.int64) for name, table in self.network.tables.items()}
        for batch in train.batches(self.batch_size):
            self._nulls.hide_some(batch.encoded.ids, self._random)
            cells = Cells.of(batch.encoded, self._device)
            for name, at in self.network.addresses(cells.ids).items():
                _count(at.flatten().long().cpu().numpy(), counts[name])
        return {
            name: processes.add_up(torch.from_numpy(each)).to(self._device) for name, each in counts.items()
        }


@kernel
def _count(places: Integers, counts: Integers) -> None:
    for place in places:
        counts[place] += 1


def _gains(network: Network) -> dict[str, Tensor]:
    """Learnt factors for the tables that set the logit's size directly: one a field, where fields own rows.

    Each field so finds the strength of L2 that suits it, as in FwFM it does by r and w.
    """
    if isinstance(network, FwFMOnes):
        return {}  # its vectors serve both terms, so weak fields would lose their pairs
    ids = network.bias.new_zeros(network.fields, 1, dtype=torch.long)
    return {
        name: network.bias.new_ones(network.fields if at is ids else 1, 1, 1).requires_grad_()
        for name, at in network.addresses(ids).items()
        if name in network.powers()
    }


def _batch_size(rows: int, network: Network, device: str) -> int:
    """About fifty steps a pass, within what keeps the device busy and fits its cache."""
    most_rows, most_values = (2048, 1 << 19) if device == "cpu" else (16384, 1 << 26)
    size = min(max(rows / 50, 128), most_rows, max(most_values / network.values_per_row(), 64))
    return int(2 ** round(math.log2(size)))
