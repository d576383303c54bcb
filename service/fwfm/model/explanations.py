"""Why each candidate scored as it did, as `/explain` and `Model.explain` give it."""

from functools import cached_property
from itertools import combinations, compress
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from fwfm.encoding.encoded import Encoded
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.model.scorer import Scorer


class Pair(TypedDict):
    """What two fields add to a logit together."""

    fields: list[str]
    value: float


class Explanation(TypedDict):
    """One candidate's score, where `bias` + `fields` + `pairs` = `logit`."""

    probability: float
    logit: float
    bias: float
    fields: dict[str, float]
    pairs: list[Pair]
    null_fields: list[str]


class Explainer:
    """Names the terms of one model's logits."""

    def __init__(self, vocabulary: Vocabulary, scorer: Scorer) -> None:
        self._scorer = scorer
        self._names = [field.name for field in vocabulary.fields]
        self._vocabulary = vocabulary

    @cached_property
    def _name_pairs(self) -> list[list[str]]:
        return [list(pair) for pair in combinations(self._names, 2)]

    def explain(self, encoded: Encoded) -> list[Explanation]:
        bias, linear, pairs = self._scorer.terms(encoded)
        logits = (bias + linear.sum(1, np.float64) + pairs.sum(1, np.float64)).tolist()
        at_null = self._at_null(encoded).tolist()
        name_pairs = list(map(list.copy, self._name_pairs))  # callers may change what they are given
        return [
            {
                "probability": probability,
                "logit": logits[row],
                "bias": bias,
                "fields": dict(zip(self._names, linear[row].tolist(), strict=True)),
                "pairs": [
                    {"fields": names, "value": value}
                    for names, value in zip(name_pairs, pairs[row].tolist(), strict=True)
                ],
                "null_fields": list(compress(self._names, at_null[row])),
            }
            for row, probability in enumerate(self._scorer.probabilities(encoded).tolist())
        ]

    def _at_null(self, encoded: Encoded) -> NDArray[np.bool_]:
        """[rows, n], with the context merged in."""
        at_null = self._vocabulary.at_null(encoded)
        if encoded.context is None:
            return at_null
        merged = self._at_null(encoded.context).repeat(len(encoded), 0)
        merged[:, encoded.fields] = at_null
        return merged
