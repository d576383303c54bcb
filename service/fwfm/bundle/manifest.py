"""The schema of a bundle's `manifest.json`."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AwareDatetime, BaseModel, ConfigDict, computed_field, model_validator

FORMAT = 1
MAX_FIELDS = 1000
MOST_SHOWN_FEATURES = 100
PLACEHOLDER = "example"

Transform = Literal["text", "exact", "number", "log_squared", "buckets", "scale"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Field(Record):
    """One column, and how its values become features.

    text         the value rule: 17, 17.0 and " 17 " are one feature
    exact        a string is taken as it stands
    number       matched by numeric value: "007" is 7
    log_squared  x becomes floor(ln(x)²) above 2, else int(x); then as `number`
    buckets      the feature is the count of `edges` that are at most x
    scale        the field has one embedding, which is multiplied by x

    `fill` is the raw value that stands in for a missing one.
    """

    name: str
    transform: Transform = "text"
    edges: tuple[float, ...] = ()
    fill: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kind(self) -> Literal["categorical", "numeric"]:
        return "categorical" if self.transform in ("text", "exact") else "numeric"

    @model_validator(mode="after")
    def _edges_rise(self) -> Self:
        if any(low >= high for low, high in pairwise(self.edges)):
            raise ValueError(f"the bucket edges of {self.name!r} must rise")
        return self


class Metrics(Record):
    """Quality on labelled rows. A figure that one-class labels leave undefined is None."""

    auc: float | None
    log_loss: float
    calibration: float | None
    rows: int


class Reference(Record):
    """What the validation data looked like, for comparison with live traffic."""

    null_ratio: dict[str, float]
    missing_ratio: dict[str, float]
    click_probability: float


class Training(Record):
    rows: int
    parameters: int
    epochs: int
    valid: Metrics | None = None
    test: Metrics | None = None
    reference: Reference | None = None
    options: dict[str, Any] = {}
    history: list[dict[str, float]] = []


class Table(Record):
    """Where a float32 matrix lies in the weights file."""

    offset: int
    rows: int
    width: int


class Manifest(Record):
    format: Literal[1] = 1
    version: str
    created: AwareDatetime
    model: str
    fields: Annotated[tuple[Field, ...], pydantic.Field(min_length=1, max_length=MAX_FIELDS)]
    sizes: tuple[int, ...]  # rows of each field, its NULL included
    tables: dict[str, Table]
    sampling_rate: float = 1.0  # already corrected for in the graphs' bias
    label: str | None = None
    ignored: tuple[str, ...] = ()  # columns that training left out
    example: dict[str, str | float | None]
    training: Training | None = None
    checksums: dict[str, str]  # file name to SHA-256

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def unused(self) -> frozenset[str]:
        """Names that callers may send although the model does not read them."""
        return frozenset(self.ignored if self.label is None else (*self.ignored, self.label))

    def summary(self) -> dict[str, Any]:
        """What people want to know of a model, as JSON."""
        summary = self.model_dump(mode="json", exclude={"checksums", "sizes", "tables", "example"})
        for field, size in zip(summary["fields"], self.sizes, strict=True):
            field["features"] = size - 1
        return summary

    def example_request(self) -> dict[str, Any]:
        """A valid request. A field with many features may hold people's ids, so its value is made up."""
        example = dict(self.example)
        for field, size in zip(self.fields, self.sizes, strict=True):
            if field.kind == "categorical" and size - 1 > MOST_SHOWN_FEATURES:
                example[field.name] = PLACEHOLDER
        items = list(example.items())
        shared = len(items) // 2
        return {"context": dict(items[:shared]), "instances": [dict(items[shared:])]}
