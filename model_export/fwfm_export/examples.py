"""The one input of training."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from fwfm.encoding.encoded import Encoded
from fwfm.outcomes import Outcomes


@dataclass(frozen=True)
class Examples:
    """Rows as a model takes them, each with its clicks and its weight."""

    encoded: Encoded
    outcomes: Outcomes

    def __len__(self) -> int:
        return len(self.encoded)

    def take(self, rows: NDArray[Any]) -> "Examples":
        """The rows with these indices, in that order."""
        return Examples(self.encoded.take(rows), self.outcomes[rows])

    def split(self, size: int) -> Iterator["Examples"]:
        """Views of `size` rows after one another; the last may have fewer."""
        for place, encoded in enumerate(self.encoded.split(size)):
            yield Examples(encoded, self.outcomes[place * size : (place + 1) * size])
