"""This server's own protocol: `POST /predict`, `/rank` and `/explain`, and `GET /model`."""

from typing import Annotated, Any, ClassVar

import msgspec
import orjson
from fastapi import APIRouter

from fwfm.catalogue.decision import Decision
from fwfm.engine.job import AuctionTerms, Message, Query, Reply, Served
from fwfm.engine.refusals import OverLimit
from fwfm.engine.registry import Registry
from fwfm.engine.versions import ServedCatalogue, ServedModel, Version
from fwfm.errors import InputError
from fwfm.protocols.json_codec import Parts, Value
from fwfm.protocols.objects import ObjectCodec

MOST_EXPLAINED_PAIRS = 100_000  # bounds the size of a reply
PAIRS_AT_ONCE = 8000

TopK = Annotated[int, msgspec.Meta(ge=1)]
Models = Annotated[list[str], msgspec.Meta(min_length=1)]


class OwnCodec(ObjectCodec):
    """What this protocol's routes share: the reply, and errors as FastAPI writes them."""

    INVALID = 422
    COLUMNS = "columns"

    def write(self, query: Query, decision: Decision) -> Reply:
        reply = decision.reply(
            self.served.model, self.served.version, query.versions, query.candidates.ignored
        )
        if self.explains:
            del reply["predictions"]
            reply["explanations"] = query.explanations
        return Reply(orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY))

    @classmethod
    def describe_error(cls, error: Exception) -> dict[str, Any]:
        if not isinstance(error, InputError):
            return {"detail": str(error)}
        part = "header" if error.kind == "header" else "body"
        return {"detail": [{"loc": [part, *error.location], "msg": error.reason, "type": error.kind}]}


class Predict(OwnCodec):
    """Candidates as `instances`, as `columns`, or as the catalogue's `ids`."""

    PATHS: ClassVar = {"/predict": "Score candidates"}
    FORMS: ClassVar[tuple[str, ...]] = ("instances", "columns", "ids")
    OPTIONS: ClassVar = {"top_k": TopK, "bids": list[float], "ids": list[Value], "models": Models}

    def __init__(self, served: Served) -> None:
        super().__init__(served.for_all_models())
        self._has_several_models = bool(served.other_models_fields)

    def decode(self, message: Message) -> Query:
        candidates, body = self.decode_objects(message.body)
        is_plain = body.top_k is None and body.bids is None and body.ids is None and body.models is None
        if is_plain and not self._has_several_models:
            return Query(candidates)
        if body.ids and len(body.ids) > self.limit:
            raise self.too_many()
        candidates.is_for_several_models = self._has_several_models
        return Query(candidates, None, AuctionTerms(body.models, body.top_k, body.bids, body.ids))


class Rank(Predict):
    """A context, and which of the catalogue's ads may win."""

    PATHS: ClassVar = {"/rank": "Find the catalogue's best ads"}
    OPTIONS: ClassVar = {
        "top_k": TopK,
        "where": dict[str, Value | list[Value]],
        "exclude": list[Value],
        "models": Models,
    }
    FORMS: ClassVar = ()
    ranks_catalogue = True

    def decode(self, message: Message) -> Query:
        candidates, body = self.decode_objects(message.body)
        if body.top_k is None:
            raise InputError(("top_k",), "say how many of the best ads to give", "missing")
        lists = [body.exclude or (), *(each for each in (body.where or {}).values() if type(each) is list)]
        if max(map(len, lists)) > self.limit:
            raise OverLimit(
                f"a list in `where` or `exclude` may have at most {self.limit} values (--max-instances)"
            )
        candidates.is_for_several_models = self._has_several_models
        terms = AuctionTerms(body.models, body.top_k, None, None, True, body.where, body.exclude)
        return Query(candidates, None, terms)

    def split(self, message: Message, scale: int) -> Parts:
        return iter(())


class Explain(OwnCodec):
    """Candidates as for /predict, with a lower limit."""

    PATHS: ClassVar = {"/explain": "Split each candidate's logit by field and pair"}
    FORMS: ClassVar = ("instances", "columns")
    OPTIONS: ClassVar = {"top_k": TopK}
    explains = True

    def decode(self, message: Message) -> Query:
        candidates, body = self.decode_objects(message.body)
        return Query(candidates, None, AuctionTerms(top_k=body.top_k))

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
        """The live version's fields and training metrics, a valid request, the catalogue and the models."""
        lineup = registry.lineup
        served = lineup.models[registry.settings.name]
        manifest = served.live.model.manifest
        return manifest.summary() | {
            **_versions_of(served),
            "ignored": sorted(served.live.served.unused),
            "example": manifest.example_request(),
            "catalogue": lineup.catalogue and _describe(lineup.catalogue, served.live, registry),
            "models": {name: _versions_of(each) for name, each in lineup.models.items()},
        }

    return router


def _versions_of(model: ServedModel) -> dict[str, str | None]:
    return {"version": model.live.name, "canary": model.canary.name if model.canary else None}


def _describe(served: ServedCatalogue, live: Version, registry: Registry) -> dict[str, Any]:
    ads = served.ads.get(live.staged.folder)
    return {
        **served.catalogue.about.summary(),
        "unknown_ids": int(registry.shared.unknown_ids.sum()),
        "null_ratio": ads and ads.coverage.null,
        "missing_ratio": ads and ads.coverage.missing,
    }
