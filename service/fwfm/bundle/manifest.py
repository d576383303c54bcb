"""The schema of a bundle's `manifest.json`."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AwareDatetime, BaseModel, ConfigDict, computed_field, model_validator

MAX_FIELDS = 1000
MAX_MEMBERS = 1000  # of one list
MOST_SHOWN_FEATURES = 100
PLACEHOLDER = "example"

Transform = Literal["text", "integer", "exact", "number", "log_squared", "buckets", "scale"]
NonEmpty = Annotated[str, pydantic.Field(min_length=1)]
Value = str | float | None
FileName = Annotated[str, pydantic.Field(pattern=r"^\w[\w.-]*$")]


class Record(BaseModel):
    """A part of the manifest. Keys that a later release added are kept, and not acted on."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="allow")


class Field(Record):
    """One column, and how its values become features.

    text         the value rule: 17, 17.0 and " 17 " are one feature
    integer      as `text`, but "07", "+7" and "7e0" are 7 too: for ids that are plainly whole numbers
    exact        a string is taken as it stands
    number       matched by numeric value, and other text is refused
    log_squared  x becomes floor(ln(x)²) above 2, else int(x); then as `number`
    buckets      the feature is the count of `edges` that are at most x
    scale        the field has one embedding, which is multiplied by x
    """

    name: str
    transform: Transform = "text"
    edges: tuple[float, ...] = ()
    fill: str | None = None  # the raw value that stands in for a missing one
    null_tokens: tuple[str, ...] = ()  # values that mean missing, such as "NA"
    spaces: Literal["unicode", "ascii"] = "unicode"  # which ones are trimmed
    # A numeric field also reads numbers as its log spelt them, such as "1.234,5 €".
    decimal_mark: Literal[".", ","] | None = None
    unit: NonEmpty | None = None
    is_list: bool = False
    separator: NonEmpty | None = None  # splits a list that comes as joined text
    linear_only: bool = False  # the field has no pair terms

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kind(self) -> Literal["categorical", "numeric"]:
        return "categorical" if self.transform in ("text", "integer", "exact") else "numeric"

    @model_validator(mode="before")
    @classmethod
    def _without_kind(cls, given: Any) -> Any:
        """`kind` is written for other programs, and follows from the transform."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if key != "kind"}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if any(low >= high for low, high in pairwise(self.edges)):
            raise ValueError(f"the bucket edges of {self.name!r} must rise")
        if self.is_list and self.transform == "scale":
            raise ValueError(f"{self.name!r} cannot both be a list and scale an embedding")
        if self.separator and not self.is_list:
            raise ValueError(f"{self.name!r} has a separator, but is no list")
        return self


class Metrics(Record):
    """Quality on labelled rows. A figure that one-class labels leave undefined is None."""

    auc: float | None
    log_loss: float
    calibration: float | None  # predicted over actual clicks
    normalized_entropy: float | None = None  # the log loss over that of the rows' own click rate
    rows: int


class Reference(Record):
    """What the validation data looked like, for comparison with live traffic."""

    null_ratio: dict[str, float]
    missing_ratio: dict[str, float]
    click_probability: float


class Trial(Record):
    """A model and its parent on the same rows, which neither had learnt."""

    new: Metrics
    old: Metrics
    error: float  # the standard error of the difference between their log losses
    clicks: float  # as logged, so that it says how much the rows can tell


class Update(Record):
    """What one `fwfm update` did."""

    parent: str  # the `version` in the manifest of the model that it went on from
    number: int  # of updates since `fwfm train`, with this one
    before: Metrics  # the parent on all the new rows
    trial: Trial | None  # on the latest of them, before they were learnt; None if there were too few
    added: int  # features
    dropped: int
    wild: bool  # the rows were too far from what the parent expected, and counted for little


class Training(Record):
    """How the model was trained, and how well it did. None of it decides a score."""

    rows: int
    parameters: int
    epochs: int
    valid: Metrics | None = None
    test: Metrics | None = None
    reference: Reference | None = None
    options: dict[str, Any] = {}
    history: list[dict[str, float]] = []
    interrupted: bool = False  # Ctrl-C cut it short
    click_rate: float | None = None  # of the rows that it has learnt; the latest count most
    valid_id: str | None = None  # two models' `valid` were measured on the same rows if these are equal
    valid_clicks: float | None = None  # as logged
    valid_error: float | None = None  # the standard error of `valid`'s log loss less that of the base rate
    learnt_files: tuple[str, ...] = ()  # fingerprints of the latest files that it or its ancestors learnt
    ancestors: tuple[str, ...] = ()  # the latest versions that it went on from, its parent first
    update: Update | None = None


class WeightTable(Record):
    """Where a float32 matrix lies in the weights file."""

    offset: int
    rows: int
    width: int


class Manifest(Record):
    """All that is known of a bundle. `formats` reads and writes it."""

    format: Literal[1, 2] = 2  # of the files; a manifest in memory always has the latest shape
    requires: tuple[str, ...] = ()  # what a reader must understand, or else refuse the bundle
    version: str
    created: AwareDatetime
    model: str
    fields: Annotated[tuple[Field, ...], pydantic.Field(min_length=1, max_length=MAX_FIELDS)]
    sizes: tuple[int, ...]  # rows of each field, its NULL included
    tables: dict[str, WeightTable]
    sampling_rate: float = 1.0  # already corrected for in the graphs' bias
    label: str | None = None
    weight_column: str | None = None
    impressions_column: str | None = None
    time_column: str | None = None
    ignored: tuple[str, ...] = ()  # columns that training left out
    example: dict[str, Value | list[Value]]
    training: Training | None = None
    checksums: dict[FileName, str]  # file name to SHA-256
    optional_files: tuple[str, ...] = ()  # those among `checksums` that scoring does without

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def unused(self) -> frozenset[str]:
        """Names that callers may send although the model does not read them."""
        roles = (self.label, self.weight_column, self.impressions_column, self.time_column)
        named = {name for name in roles if name is not None}
        return frozenset(named.union(self.ignored).difference(self.names))

    def summary(self) -> dict[str, Any]:
        """What people want to know of a model, as JSON."""
        summary = self.model_dump(mode="json", exclude={"checksums", "sizes", "tables", "example"})
        if self.training:
            del summary["training"]["learnt_files"]
            del summary["training"]["ancestors"]
        for field, size in zip(summary["fields"], self.sizes, strict=True):
            field["features"] = size - 1
        return summary

    def example_request(self) -> dict[str, Any]:
        """A valid request. Format 1 stored a real value of every field, which may be a person's id."""
        example = dict(self.example)
        for field, size in zip(self.fields, self.sizes, strict=True):
            if field.kind == "categorical" and size - 1 > MOST_SHOWN_FEATURES:
                example[field.name] = [PLACEHOLDER] if field.is_list else PLACEHOLDER
        items = list(example.items())
        shared = len(items) // 2
        return {"context": dict(items[:shared]), "instances": [dict(items[shared:])]}
