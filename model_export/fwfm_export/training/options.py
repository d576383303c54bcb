"""What a user can choose about training."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import model_validator

from fwfm.bundle.manifest import Manifest
from fwfm_export.data.options import DataOptions, Names, Share, flag

Count = Annotated[int, pydantic.Field(ge=1, lt=2**31)]

USUAL_DIM = 10
OWNERS = {"linear": ("fwfm",), "groups": ("fwfm",), "hash_size": ("poly2", "ffm")}
COLUMN_CHOICES = ("ignore", "numeric", "categorical", "lists")


class Options(DataOptions):
    """None stands for a value that is chosen by the data."""

    ignore: Names = ()
    numeric: Names = ()
    categorical: Names = ()
    linear_only: Names = ()
    time_column: str | None = None
    min_count: Count | None = None
    downsample: Share = 1.0

    model: Literal["lr", "poly2", "fm", "ffm", "fwfm"] = "fwfm"
    linear: Literal["lw", "felv", "filv", "ones"] | None = None
    dim: Annotated[int, pydantic.Field(ge=1, le=1024)] | None = None
    groups: dict[str, Names] | None = None
    hash_size: Count | None = None

    epochs: Count = 100
    learning_rate: Annotated[float, pydantic.Field(gt=0, le=1e30)] = 0.2
    l2: Annotated[float, pydantic.Field(ge=0, le=1e30)] | None = None
    batch_size: Count | None = None
    seed: Annotated[int, pydantic.Field(ge=0, lt=2**63)] = 0
    device: Literal["cpu", "cuda"] = "cpu"
    workers: Annotated[int, pydantic.Field(ge=1, le=1024)] | None = None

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
