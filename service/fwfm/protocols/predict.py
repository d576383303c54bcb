"""This server's own protocol: `POST /predict`, `POST /explain` and `GET /model`."""

from typing import Annotated, Any, ClassVar

import msgspec
import orjson
from fastapi import APIRouter

from fwfm.encoding.encoded import Floats
from fwfm.engine.job import Message, Query, Reply, Served
from fwfm.engine.registry import Registry
from fwfm.errors import InputError
from fwfm.protocols.objects import ObjectCodec

MOST_EXPLAINED_PAIRS = 100_000  # bounds the size of a reply
PAIRS_AT_ONCE = 4000


class Predict(ObjectCodec):
    """Candidates as `instances` or `columns`, and errors as FastAPI writes them."""

    PATHS: ClassVar = {"/predict": "Score candidates"}
    INVALID = 422
    COLUMNS = "columns"
    OPTIONS: ClassVar = {"top_k": Annotated[int, msgspec.Meta(ge=1)]}

    def decode(self, message: Message) -> Query:
        candidates, decoded = self.decode_objects(message.body)
        return Query(candidates, decoded.top_k)

    def write(self, query: Query, probabilities: Floats) -> Reply:
        reply: dict[str, Any] = {}
        if self.explains:
            reply["explanations"] = query.explanations
        else:
            reply["predictions"] = probabilities
        if query.options:
            reply["top"] = (-probabilities).argsort(kind="stable")[: query.options]
        reply["version"] = self.served.version
        if query.candidates.ignored:
            reply["ignored_fields"] = sorted(query.candidates.ignored)
        return Reply(orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY))

    @classmethod
    def describe_error(cls, error: Exception) -> dict[str, Any]:
        if not isinstance(error, InputError):
            return {"detail": str(error)}
        part = "header" if error.kind == "header" else "body"
        return {"detail": [{"loc": [part, *error.location], "msg": error.reason, "type": error.kind}]}


class Explain(Predict):
    """The same body, with a lower limit."""

    PATHS: ClassVar = {"/explain": "Split each candidate's logit by field and pair"}
    explains = True

    def __init__(self, served: Served) -> None:
        super().__init__(served)
        pairs = max(len(self.fields) * (len(self.fields) - 1) // 2, 1)
        most_by_pairs = max(MOST_EXPLAINED_PAIRS // pairs, 1)
        self.limit = min(self.limit, served.settings.max_explain_instances, most_by_pairs)
        self.limit_option = (
            f"for /explain: --max-explain-instances, and {MOST_EXPLAINED_PAIRS} pairs of fields in all"
        )
        self.rows_at_once = max(PAIRS_AT_ONCE // pairs, 1)


def metadata_routes(registry: Registry) -> APIRouter:
    router = APIRouter()

    @router.get("/model")
    async def model() -> dict[str, Any]:
        """The live version's fields and training metrics, and a valid request."""
        served = registry.default
        manifest = served.live.model.manifest
        return manifest.summary() | {
            "version": served.live.name,
            "canary": served.canary and served.canary.name,
            "ignored": sorted(served.live.served.unused),
            "example": manifest.example_request(),
        }

    return router
