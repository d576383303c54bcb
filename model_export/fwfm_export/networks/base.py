"""What training and export need of a model."""

from collections.abc import Mapping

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
        linear, pairs = self.terms(rows)
        return linear.sum(0) + pairs.sum(0) + self.bias  # [b]

    def folded(self) -> "Network":
        """The same function in the form that is quickest to serve."""
        return self

    def parameter_count(self) -> int:
        return sum(each.numel() for each in (*self.parameters(), *self.tables.values()))
