"""Requests and replies as pydantic models, for the OpenAPI page. A test holds the fast decoders to them."""

from types import GenericAlias
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr, create_model

from fwfm.bundle.manifest import MAX_MEMBERS
from fwfm.engine.job import Served
from fwfm.spelling import NUMBER

STRICT = ConfigDict(extra="forbid", strict=True)
NUMBER_OR_BLANK = rf"^\s*({NUMBER})?\s*$"
TOP = "With `top_k`: indices of the highest values, or else predictions, best first"

Categorical = StrictStr | StrictBool | StrictInt | Annotated[StrictFloat, Field(gt=-(2**53), lt=2**53)] | None
Numeric = StrictInt | StrictFloat | Annotated[StrictStr, Field(pattern=NUMBER_OR_BLANK)] | None


class Answered(BaseModel):
    """What every reply has."""

    version: str = Field(description="The version that scored this request")
    ignored_fields: list[str] = Field([], description="Names that were sent and that no model asked uses")


class OneModel(BaseModel):
    """One model's part in a reply."""

    predictions: list[float | None]
    version: str


class Decided(Answered):
    """What /predict and /rank have in common."""

    predictions: list[float | None] = Field(description="The probabilities, or their product over `models`")
    values: list[float | None] = Field([], description="Where there are bids: bid × prediction")
    by_model: dict[str, OneModel] = Field({}, description="With `models`: each one's own probabilities")


class Predictions(Decided):
    """The reply of /predict, in request order. An id that the catalogue lacks has null."""

    top: list[int] = Field([], description=TOP)
    unknown_ids: list[Categorical] = Field([], description="With `ids`: those that the catalogue lacks")


class Ranking(Decided):
    """The reply of /rank, best first."""

    ids: list[str]


class PairTerm(BaseModel):
    """What a pair of fields adds to a logit."""

    fields: tuple[str, str]
    value: float


class LogitTerms(BaseModel):
    """bias + fields + pairs = logit"""

    probability: float
    logit: float
    bias: float
    fields: dict[str, float]
    pairs: list[PairTerm]
    null_fields: list[str]


class Explanations(Answered):
    """The reply of /explain."""

    explanations: list[LogitTerms]
    top: list[int] = Field([], description=TOP)


class Fault(BaseModel):
    """What is wrong, and where."""

    loc: list[str | int]
    msg: str
    type: str


class Invalid(BaseModel):
    """The first fault in a request."""

    detail: list[Fault]


class Refused(BaseModel):
    """Why a request was not scored."""

    detail: str


class ProtocolError(BaseModel):
    """An error under /v1 or /v2."""

    error: str


def request_models(served: Served) -> dict[str, type[BaseModel]]:
    """The body of each route, by its path."""
    served = served.for_all_models()
    most = served.settings.max_instances
    unused = served.unused
    kinds = _kinds(served)
    values = _object_of("Values", kinds, unused)
    lists = {
        name: Annotated[GenericAlias(list, kind), Field(max_length=most)] for name, kind in kinds.items()
    }
    columns = _object_of("Columns", lists, unused)
    rows: Any = GenericAlias(list, values)
    keys: dict[str, Any] = {
        "context": (values | None, Field(None, description="The fields that all candidates share")),
        "instances": (rows | None, Field(None, max_length=most, description="One object per candidate")),
        "columns": (columns | None, Field(None, description="One list per field, all equally long")),
        "top_k": (int | None, Field(None, ge=1, description="Also give the indices of this many best ones")),
    }
    explain = create_model(
        "ExplainRequest", __config__=STRICT, __doc__="Give either `instances` or `columns`.", **keys
    )
    models: Any = list[str] | None, Field(None, min_length=1, description="Multiply their probabilities")
    predict = create_model(
        "Request",
        __config__=STRICT,
        __doc__="Give `instances`, `columns` or `ids`. No field may be there and in `context` too.",
        ids=(list[Categorical] | None, Field(None, max_length=most, description="Keys in the catalogue")),
        bids=(list[Annotated[float, Field(ge=0)]] | None, Field(None, description="One for each candidate")),
        models=models,
        **keys,
    )
    where = dict[str, Categorical | list[Categorical]] | None
    rank = create_model(
        "RankRequest",
        __config__=STRICT,
        __doc__="No field may be in `context` and in the catalogue too.",
        context=keys["context"],
        top_k=(int, Field(ge=1, description="How many of the best ads to give")),
        where=(where, Field(None, description="Each named column must equal one of its values")),
        exclude=(list[Categorical] | None, Field(None, max_length=most, description="Keys that may not win")),
        models=models,
    )
    return {"/predict": predict, "/explain": explain, "/rank": rank}


def _kinds(served: Served) -> dict[str, Any]:
    """The type of each name's value."""
    kinds: dict[str, Any] = {}
    for field in served.fields:
        kind: Any = Numeric if field.kind == "numeric" else Categorical
        if field.is_list:
            kind |= Annotated[GenericAlias(list, kind), Field(max_length=MAX_MEMBERS)]
        kinds.setdefault(field.name, kind)
    return kinds | dict.fromkeys(sorted(served.unused), Any)


def _object_of(title: str, kinds: dict[str, Any], unused: frozenset[str]) -> Any:
    fields: dict[str, Any] = {}
    for place, (name, kind) in enumerate(kinds.items()):
        # An alias, because a field's name need not be one that Python allows.
        about: Any = Field(default_factory=list, alias=name, title=name, deprecated=name in unused or None)
        fields[f"field{place}"] = kind, about
    return create_model(title, __config__=STRICT, **fields)
