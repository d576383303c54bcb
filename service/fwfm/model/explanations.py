"""Why each candidate scored as it did, as `/explain` and `Model.explain` give it."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import combinations, compress
from typing import Any, NamedTuple, TypedDict

import numpy as np
import orjson
from numpy.typing import NDArray

from fwfm.encoding.encoded import Encoded, Floats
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


class Explained(NamedTuple):
    """Some candidates' scores, and each one's `Explanation` as JSON."""

    probabilities: Floats
    texts: list[bytes]


class Explainer:
    """Names the terms of one model's logits."""

    def __init__(self, vocabulary: Vocabulary, scorer: Scorer) -> None:
        self._scorer = scorer
        self._names = [field.name for field in vocabulary.fields]
        self._vocabulary = vocabulary

    @cached_property
    def _pairs_template(self) -> bytes:
        """With %b for each value. Filling it in is several times quicker than making a dict for each pair."""
        pairs = [{"fields": pair, "value": orjson.Fragment(b"\0")} for pair in combinations(self._names, 2)]
        return orjson.dumps(pairs).replace(b"%", b"%%").replace(b"\0", b"%b")

    def explain(self, encoded: Encoded) -> list[Explanation]:
        names = [list(pair) for pair in combinations(self._names, 2)]

        def pairs(values: Floats) -> list[Pair]:
            return [
                {"fields": pair, "value": value} for pair, value in zip(names, values.tolist(), strict=True)
            ]

        return list(self._explanations(encoded, pairs))

    def explain_as_json(self, encoded: Encoded) -> Explained:
        def pairs(values: Floats) -> orjson.Fragment:
            return orjson.Fragment(self._pairs_template % _spelt(values))

        explanations = list(self._explanations(encoded, pairs))
        probabilities = np.array([each["probability"] for each in explanations], np.float32)
        return Explained(probabilities, [orjson.dumps(each) for each in explanations])

    def _explanations(self, encoded: Encoded, write_pairs: Callable[[Floats], Any]) -> Iterator[Explanation]:
        bias, linear, pairs = self._scorer.terms(encoded)
        logits = (bias + linear.sum(1, np.float64) + pairs.sum(1, np.float64)).tolist()
        at_null = self._at_null(encoded).tolist()
        for row, probability in enumerate(self._scorer.probabilities(encoded).tolist()):
            yield {
                "probability": probability,
                "logit": logits[row],
                "bias": bias,
                "fields": dict(zip(self._names, linear[row].tolist(), strict=True)),
                "pairs": write_pairs(pairs[row]),
                "null_fields": list(compress(self._names, at_null[row])),
            }

    def _at_null(self, encoded: Encoded) -> NDArray[np.bool_]:
        """[rows, n], with the context merged in."""
        at_null = self._vocabulary.at_null(encoded)
        if encoded.context is None:
            return at_null
        merged = self._at_null(encoded.context).repeat(len(encoded), 0)
        merged[:, encoded.fields] = at_null
        return merged


def _spelt(numbers: Floats) -> tuple[bytes, ...]:
    array = orjson.dumps(numbers.astype(np.float64), option=orjson.OPT_SERIALIZE_NUMPY)
    return tuple(array[1:-1].split(b",")) if len(numbers) else ()
