"""What a user can choose about training. Light to import, for `--help`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

import pydantic
from pydantic import model_validator

from fwfm.bundle.manifest import Manifest
from fwfm.spelling import comma_separated
from fwfm_export.options import DataOptions, Flag, Names, Rate, flag

Count = Annotated[int, pydantic.Field(ge=1, lt=2**31)]
SmallCount = Annotated[int, pydantic.Field(ge=1, le=1024)]
Seed = Annotated[int, pydantic.Field(ge=0, lt=2**63)]
Penalty = Annotated[float, pydantic.Field(ge=0, le=1e30)]
StepSize = Annotated[float, pydantic.Field(gt=0, le=1e30)]
ModelKind = Literal["lr", "poly2", "fm", "ffm", "fwfm"]
LinearTerm = Literal["lw", "felv", "filv", "ones"]
Device = Literal["cpu", "cuda"]

ROWS, COLUMNS, MODEL, OPTIMISER = "rows", "columns", "model", "optimiser"  # headings in a command's help
USUAL_DIM = 10
OWNERS = {"linear": ("fwfm",), "groups": ("fwfm",), "hash_size": ("poly2", "ffm")}
COLUMN_CHOICES = ("ignore", "numeric", "categorical", "lists")


def _columns(meaning: str) -> Flag:
    return Flag(COLUMNS, type=comma_separated, action="extend", metavar="A,B", help=meaning)


def _number(heading: str, meaning: str, *aliases: str, kind: type = int) -> Flag:
    return Flag(heading, *aliases, type=kind, metavar="N" if kind is int else "X", help=meaning)


def _groups(groups: Any) -> Any:
    """Takes the command line's `ad=advertiser,product` as well as a dict."""
    if not isinstance(groups, list):
        return groups
    by_name = {}
    for text in groups:
        name, _, members = str(text).partition("=")
        if not name or not comma_separated(members):
            raise ValueError(f"write a --group as NAME=A,B, not {text!r}")
        if name in by_name:
            raise ValueError("two groups have the same name; give each --group its own")
        by_name[name] = members
    return by_name


class Options(DataOptions):
    """None stands for a value that is chosen by the data."""

    time_column: Annotated[
        str | None,
        Flag(ROWS, metavar="COLUMN", help="recent rows validate, count for more and set the level"),
    ] = None
    downsample: Annotated[
        Rate, Flag(ROWS, type=float, metavar="RATE", help="keep this share of the non-clicks in training")
    ] = 1.0

    ignore: Annotated[Names, _columns("columns to leave out")] = ()
    numeric: Annotated[Names, _columns("columns to bucket (default: those that hold fractions)")] = ()
    categorical: Annotated[Names, _columns("columns to keep as categories, whatever they look like")] = ()
    linear_only: Annotated[Names, _columns("fields with no pair terms, such as position")] = ()
    min_count: Annotated[
        Count | None, _number(COLUMNS, "rarer features become NULL (default: 2, more for large logs)")
    ] = None

    model: Annotated[ModelKind, Flag(MODEL, choices=get_args(ModelKind), help="the kind of model")] = "fwfm"
    linear: Annotated[
        LinearTerm | None,
        Flag(MODEL, choices=get_args(LinearTerm), help="FwFM's linear term (default: filv)"),
    ] = None
    dim: Annotated[
        SmallCount | None, _number(MODEL, "K, the embeddings' size (default: 10, or 32 if clearly better)")
    ] = None
    groups: Annotated[
        dict[str, Names] | None,
        pydantic.BeforeValidator(_groups),
        Flag(MODEL, action="extend", nargs="+", metavar="NAME=A,B", help="fields whose pairs share a weight"),
    ] = None
    hash_size: Annotated[Count | None, _number(MODEL, "slots for Poly2's pairs or FFM's features")] = None

    epochs: Annotated[Count, _number(OPTIMISER, "at most so many; it stops early")] = 100
    learning_rate: Annotated[StepSize, _number(OPTIMISER, "Adagrad's step size", "--lr", kind=float)] = 0.2
    l2: Annotated[
        Penalty | None,
        _number(OPTIMISER, "against the loss summed over all rows (default: 15, or tuned)", kind=float),
    ] = None
    batch_size: Annotated[Count | None, _number(OPTIMISER, "default: up to 2048, by the log's size")] = None
    seed: Annotated[Seed, _number(OPTIMISER, "the same seed gives the same model")] = 0
    device: Annotated[Device, Flag(OPTIMISER, choices=get_args(Device), help="where to train")] = "cpu"
    workers: Annotated[
        SmallCount | None, _number(OPTIMISER, "threads to use (default: the CPUs that this process may use)")
    ] = None

    @model_validator(mode="after")
    def _fit_the_model(self) -> Self:
        for name, models in OWNERS.items():
            if getattr(self, name) and self.model not in models:
                raise ValueError(f"{flag(name)} goes with --model {' or '.join(models)}, not {self.model}")
        return self

    @property
    def sampling_rate(self) -> float:
        """The share of all non-clicks that the training rows hold."""
        return self.downsample * self.sampled_at

    @property
    def model_name(self) -> str:
        return f"fwfm-{self.linear or 'filv'}" if self.model == "fwfm" else self.model

    @property
    def hashes_ids(self) -> bool:
        """Such a model can take no new features, as they would shift the ids."""
        return self.model in OWNERS["hash_size"]

    def kept(self) -> dict[str, Any]:
        """What a bundle records. The manifest itself names the weight and impressions columns."""
        of_this_run = {"device", "workers", "columns", "encoding", "weight", "impressions"}
        return self.model_dump(mode="json", exclude=of_this_run, exclude_none=True)


def read_options(given: Mapping[str, Any], like: Manifest | None = None) -> Options:
    """`given` over the options of `like`, over the defaults."""
    given = {name: value for name, value in given.items() if value is not None}
    earlier = like.training.options if like and like.training else {}
    # Its fields say what became of each column, and its model's own options do not suit another.
    dropped = (
        *COLUMN_CHOICES,
        "linear_only",
        *(OWNERS if given.get("model") not in (None, earlier.get("model")) else ()),
    )
    known = Options.model_fields.keys() - dropped  # a later release may have recorded others
    return Options.checked({name: value for name, value in earlier.items() if name in known} | given)
