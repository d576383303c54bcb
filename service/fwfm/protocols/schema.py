"""Requests and replies as pydantic models, for the OpenAPI page. A test holds the fast decoders to them."""

from types import GenericAlias
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr, create_model

from fwfm.bundle.manifest import MAX_MEMBERS, Manifest

STRICT = ConfigDict(extra="forbid", strict=True)
NUMBER = r"^\s*([+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)?\s*$"

Categorical = StrictStr | StrictBool | StrictInt | Annotated[StrictFloat, Field(gt=-(2**53), lt=2**53)] | None
Numeric = StrictInt | StrictFloat | Annotated[StrictStr, Field(pattern=NUMBER)] | None


class Scored(BaseModel):
    """What every reply has."""

    version: str = Field(description="The version that scored this request")
    top: list[int] = Field([], description="With `top_k`: indices of the highest predictions, best first")
    ignored_fields: list[str] = Field(
        [], description="Names that were sent and that this version does not use"
    )


class Predictions(Scored):
    """The reply of /predict."""

    predictions: list[float] = Field(description="Click probabilities, in request order")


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


class Explanations(Scored):
    """The reply of /explain."""

    explanations: list[LogitTerms]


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


def request_model(manifest: Manifest, unused: frozenset[str], most: int) -> type[BaseModel]:
    kinds: dict[str, Any] = {
        field.name: Numeric if field.kind == "numeric" else Categorical for field in manifest.fields
    }
    for field in manifest.fields:
        if field.is_list:
            members = GenericAlias(list, kinds[field.name])
            kinds[field.name] |= Annotated[members, Field(max_length=MAX_MEMBERS)]
    kinds |= dict.fromkeys(sorted(unused), Any)

    def by_name(title: str, kinds: dict[str, Any]) -> Any:
        # Aliases, because a field's name need not be one that Python allows.
        fields: dict[str, Any] = {
            f"field{place}": (
                kind,
                Field(default_factory=list, alias=name, title=name, deprecated=name in unused or None),
            )
            for place, (name, kind) in enumerate(kinds.items())
        }
        return create_model(title, __config__=STRICT, **fields)

    values = by_name("Values", kinds)
    lists = {
        name: Annotated[GenericAlias(list, kind), Field(max_length=most)] for name, kind in kinds.items()
    }
    columns = by_name("Columns", lists)
    return create_model(
        "Request",
        __config__=STRICT | {"json_schema_extra": {"examples": [manifest.example_request()]}},
        __doc__="Give either `instances` or `columns`. No field may be there and in `context` too.",
        context=(values | None, Field(None, description="The fields that all candidates share")),
        instances=(list[values] | None, Field(None, max_length=most, description="One object per candidate")),  # type: ignore[valid-type]
        columns=(columns | None, Field(None, description="One list per field, all equally long")),
        top_k=(
            int | None,
            Field(None, ge=1, description="Also give the indices of this many best candidates"),
        ),
    )
