"""`POST /predict` and `POST /explain`."""

from typing import Annotated, Any

import msgspec
import numpy as np
import orjson

from fwfm.encoding.encoded import Floats
from fwfm.errors import InputError
from fwfm.model.model import Explanation
from fwfm.server.settings import Settings
from fwfm.server.wire.base import JSON, Reply, Request
from fwfm.server.wire.objects import ObjectWire

MOST_EXPLAINED_PAIRS = 100_000  # bounds how long an explanation holds up other requests


class Predict(ObjectWire):
    INVALID = 422
    COLUMNS = "columns"
    OPTIONS = [("top_k", Annotated[int, msgspec.Meta(ge=1)])]  # noqa: RUF012

    def decode(self, body: bytes, headers: dict[bytes, bytes]) -> Request:
        candidates, message = self.decode_objects(body)
        return Request(candidates, message.top_k)

    def write(self, request: Request, probabilities: Floats) -> Reply:
        return self._finish({"predictions": probabilities}, request, probabilities)

    def _finish(self, reply: dict[str, Any], request: Request, probabilities: Floats) -> Reply:
        if request.options:
            reply["top"] = (-probabilities).argsort(kind="stable")[: request.options]
        reply["version"] = self.version
        if request.candidates.ignored:
            reply["ignored_fields"] = sorted(request.candidates.ignored)
        return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY), JSON

    @classmethod
    def write_error(cls, error: Exception) -> tuple[int, bytes]:
        status, _ = super().write_error(error)
        if isinstance(error, InputError):
            entry = {"loc": ["body", *error.location], "msg": error.reason, "type": error.kind}
            if error.kind == "header":
                entry["loc"] = ["header", *error.location]
            return status, orjson.dumps({"detail": [entry]})
        return status, orjson.dumps({"detail": str(error)})


class Explain(Predict):
    def __init__(
        self, version: str, fields: tuple[str, ...], unused: frozenset[str], settings: Settings
    ) -> None:
        super().__init__(version, fields, unused, settings)
        pairs = max(len(fields) * (len(fields) - 1) // 2, 1)
        self.limit = min(self.limit, settings.max_explain_instances, max(MOST_EXPLAINED_PAIRS // pairs, 1))
        self.limit_option = (
            f"for /explain: --max-explain-instances, and {MOST_EXPLAINED_PAIRS} pairs of fields in all"
        )

    def write_explanations(self, request: Request, explanations: list[Explanation]) -> Reply:
        probabilities = np.array([each["probability"] for each in explanations], np.float32)
        return self._finish({"explanations": explanations}, request, probabilities)
