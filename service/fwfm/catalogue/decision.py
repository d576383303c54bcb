"""From probabilities and bids to an auction's decision. Every way of asking ends here."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fwfm.encoding.encoded import Floats
from fwfm.errors import InputError

Bids = NDArray[np.float64]


class Decision(msgspec.Struct, gc=False):
    """What a reply holds. NaN stands for the null of an unknown id, and None for a key that is left out."""

    predictions: Floats  # the product of `by_model`
    by_model: Sequence[Floats]
    values: NDArray[np.float64] | None = None
    top: NDArray[np.intp] | None = None
    ids: list[str] | None = None
    unknown_ids: list[Any] | None = None

    def reply(
        self, model: str, version: str, asked: Mapping[str, str], ignored: Collection[str]
    ) -> dict[str, Any]:
        """`model` is the main one, with its `version`. `asked` has the versions of any that were named."""
        reply: dict[str, Any] = {} if self.ids is None else {"ids": self.ids}
        reply["predictions"] = self.predictions
        if self.values is not None:
            reply["values"] = self.values
        if self.top is not None:
            reply["top"] = self.top
        if self.unknown_ids is not None:
            reply["unknown_ids"] = self.unknown_ids
        reply["version"] = version
        if asked:
            reply["by_model"] = {
                name: {"predictions": predictions, "version": asked[name]}
                for name, predictions in zip(asked, self.by_model, strict=True)
            }
            if model not in asked:
                reply["version"] = next(iter(asked.values()))
        if ignored:
            reply["ignored_fields"] = sorted(ignored)
        return reply


def checked_bids(bids: Sequence[float], candidates: int) -> Bids:
    if len(bids) != candidates:
        reason = f"give one bid for each candidate; there are {len(bids)} bids and {candidates} candidates"
        raise InputError(("bids",), reason)
    try:
        numbers = np.array(bids, np.float64).reshape(candidates)
    except (TypeError, ValueError, OverflowError):
        raise InputError(("bids",), "expected a list of numbers") from None
    if candidates and not 0 <= numbers.min() <= numbers.max() < math.inf:
        place = int(np.argmin((numbers >= 0) & (numbers < math.inf)))
        raise InputError(("bids", place), "a bid is a finite number of at least 0")
    return numbers


def decide(by_model: Sequence[Floats], bids: Bids | None, top_k: int | None) -> Decision:
    """`top` has the highest values first and equal ones in their order. An unknown id is never in it."""
    predictions = by_model[0]
    for probabilities in by_model[1:]:
        predictions = predictions * probabilities
    decision = Decision(predictions, by_model)
    worth: NDArray[Any] = predictions
    if bids is not None:
        worth = decision.values = bids * predictions
    if top_k:
        top = (-worth).argsort(kind="stable")[:top_k]  # NaN comes last
        if len(top) and math.isnan(worth[top[-1]]):
            top = top[~np.isnan(worth[top])]
        decision.top = top
    return decision
