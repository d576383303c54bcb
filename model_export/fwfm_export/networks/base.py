"""What training and export need of a model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from fwfm.bundle.manifest import Field
from fwfm.errors import FwfmError
from fwfm_export.networks.cells import Cells

Rows = Mapping[str, Tensor]


class Contexts(NamedTuple):
    """What m groups of candidates share."""

    rows: Rows  # each [m, n, width], and 0 for the candidates' own fields
    fields: Tensor  # [c], the candidates' own
    ownership: Tensor  # [m, b], 1 where the candidate has that context


class Network(nn.Module):
    """A logit made of a bias, one term per field and one per pair of fields.

    The large per-feature `tables` are kept apart from the small dense parameters, and gathering is kept
    apart from arithmetic. So training can update touched rows only, and export can leave the tables out
    of the protobuf. Everything is field-major: n fields, then b candidates.
    """

    pools_lists = True  # false where rows are found by the ids of two fields, which a list does not have

    def __init__(self, fields: int, tables: dict[str, Tensor]) -> None:
        super().__init__()
        self.fields = fields
        self.tables = tables  # each [rows, width]
        self.bias = nn.Parameter(torch.zeros(1))
        self.pair_mask: Tensor | None = None  # [n(n−1)/2], 0 for the pairs of a linear-only field

    def adapt_to(self, fields: Sequence[Field]) -> Self:
        """Drop the pair terms of linear-only fields, and refuse lists if this model cannot pool them."""
        lists = [field.name for field in fields if field.is_list]
        if lists and not self.pools_lists:
            raise FwfmError(
                f"{type(self).__name__} takes no list fields, such as {lists[0]!r}; "
                "name them in --ignore, or use --model lr, fm or fwfm"
            )
        paired = torch.tensor([not field.linear_only for field in fields], device=self.bias.device)
        if not paired.all():
            self.pair_mask = paired[torch.triu_indices(self.fields, self.fields, 1)].all(0).float()
        return self

    def masked(self, pair_terms: Tensor) -> Tensor:
        """Pair terms [n(n−1)/2, b], with those of linear-only fields at 0."""
        return pair_terms if self.pair_mask is None else pair_terms * self.pair_mask[:, None]

    def addresses(self, ids: Tensor) -> dict[str, Tensor]:
        """Which rows of each table the ids [n, b] touch."""
        return dict.fromkeys(self.tables, ids)

    def gather(self, ids: Tensor, tables: Rows | None = None) -> dict[str, Tensor]:
        tables = tables or self.tables
        return {name: nn.functional.embedding(at, tables[name]) for name, at in self.addresses(ids).items()}

    def pooled(self, cells: Cells) -> dict[str, Tensor]:
        """What `terms` and `logits` take: each table's rows for `cells`, with lists pooled."""
        return {name: cells.pool(rows) for name, rows in self.gather(cells.ids).items()}

    def terms(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Linear terms [n, b], and pair terms [n(n−1)/2, b] in `triu_indices` order, from gathered rows."""
        raise NotImplementedError

    def logits(self, rows: Rows) -> Tensor:
        return self.total(torch.cat(self.terms(rows)))

    def total(self, terms: Tensor) -> Tensor:
        """The bias plus the terms [t, b]. Unlike a sum, a product rounds alike wherever a candidate lies."""
        return torch.addmm(self.bias, self.bias.new_ones(1, terms.shape[0]), terms).view(-1)  # [b]

    def served_logits(self, rows: Rows) -> Tensor:
        """Logits [1, b] from pooled rows [n, width, b], the layout that is quickest in ONNX Runtime.

        Sums are products with ones: ONNX Runtime's ReduceSum rounds by a row's place in memory, and a
        candidate's score must not depend on what is batched with it.
        """
        raise NotImplementedError

    def context_logits(self, rows: Rows, contexts: Contexts) -> Tensor:
        """As `served_logits`, for rows [c, width, b] of only `contexts.fields`."""
        raise NotImplementedError

    def folded(self, weighted: bool = False) -> "Network":
        """The same function in the form that is quickest to serve. With `weighted`, for `Encoded.weights`."""
        return self

    def powers(self) -> dict[str, float]:
        """Multiplying each of these weights by s to its power multiplies every term by s."""
        return dict.fromkeys(self.tables, 1.0)

    def weights(self) -> dict[str, Tensor]:
        """All that training changes."""
        return self.tables | {name: each for name, each in self.named_parameters() if each.requires_grad}

    def parameter_count(self) -> int:
        """Without the bias, as the paper counts."""
        return sum(each.numel() for each in self.weights().values()) - 1

    def values_per_row(self) -> int:
        """How many numbers a candidate takes from the tables."""
        rows = self.gather(self.bias.new_zeros(self.fields, 1, dtype=torch.long))
        return sum(each.numel() for each in rows.values())

    def move_to(self, device: str) -> Self:
        self.tables = {name: table.to(device) for name, table in self.tables.items()}
        vars(self).update({name: x.to(device) for name, x in vars(self).items() if isinstance(x, Tensor)})
        return self.to(device)


def gradients_of(logits: Tensor, factors: Tensor, weights: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Of Σ factors × logits. Given `grad_outputs`, torch would spend a third of a second importing SymPy."""
    return torch.autograd.grad(logits @ factors.to(logits), weights)
