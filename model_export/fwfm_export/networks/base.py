"""What training and export need of a model."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

Rows = Mapping[str, Tensor]


class Network(nn.Module):
    """A logit made of a bias, one term per field and one per pair of fields.

    The large per-feature `tables` are kept apart from the small dense parameters, and gathering is kept
    apart from arithmetic. So training can update touched rows only, and export can leave the tables out
    of the protobuf. Everything is field-major: n fields, then b candidates.
    """

    def __init__(self, fields: int, tables: dict[str, Tensor]) -> None:
        super().__init__()
        self.fields = fields
        self.tables = tables  # each [rows, width]
        self.bias = nn.Parameter(torch.zeros(1))

    def addresses(self, ids: Tensor) -> dict[str, Tensor]:
        """Which rows of each table the ids [n, b] touch."""
        return dict.fromkeys(self.tables, ids)

    def gather(self, ids: Tensor, tables: Rows | None = None) -> dict[str, Tensor]:
        tables = tables or self.tables
        return {name: nn.functional.embedding(at, tables[name]) for name, at in self.addresses(ids).items()}

    def terms(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Linear terms [n, b], and pair terms [n(n−1)/2, b] in `triu_indices` order, from gathered rows."""
        raise NotImplementedError

    def logits(self, rows: Rows) -> Tensor:
        return self.total(torch.cat(self.terms(rows)))

    def total(self, terms: Tensor) -> Tensor:
        """The bias plus the terms [t, b]. Unlike a sum, a product rounds alike wherever a candidate lies."""
        return torch.addmm(self.bias, self.bias.new_ones(1, terms.shape[0]), terms).view(-1)  # [b]

    def folded(self) -> "Network":
        """The same function in the form that is quickest to serve."""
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
