"""The catalogue's file. It holds raw values, so that every version can score it by its own vocabulary.

Column number i has these arrays, each named "i.NAME":

    codes               which of the column's distinct cells each ad has
    cells, part_starts  those cells as MessagePack arrays of CELLS_PER_PART, and where each array begins
    table               a vocabulary's hash table of the values that a filter can name
    holders, starts     the ads that hold each of those values, and where each value's ads begin

The key column's values are in the order of the ads, so its table finds an ad by its key. The file also has
`keys` (their text, end to end) with `key_starts`, and perhaps `bids` with `log_bids`.
"""

from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from fwfm.catalogue.packed_arrays import MappedArrays, verified_pieces
from fwfm.rest import Rest, no_rest

CATALOGUE = "catalogue.bin"  # in a model folder, where only directories are versions
MAX_ADS = 10_000_000
MAX_COLUMNS = 1000
CELLS_PER_PART = 4096


class ColumnRecord(msgspec.Struct, frozen=True):
    """One column, and how a filter reads its values."""

    name: str
    rule: dict[str, Any]  # a manifest's `Field`
    values: int  # distinct ones, with missing


class About(msgspec.Struct, frozen=True):
    """What a catalogue says of itself."""

    version: str
    created: datetime
    ads: int
    key: str
    bid: str | None
    columns: tuple[ColumnRecord, ...]

    def summary(self) -> dict[str, Any]:
        """As JSON."""
        return {
            "version": self.version,
            "created": self.created.isoformat(timespec="seconds"),
            "age_seconds": round((datetime.now(self.created.tzinfo) - self.created).total_seconds(), 1),
            "ads": self.ads,
            "key": self.key,
            "bid": self.bid,
            "columns": [column.name for column in self.columns],
        }


def read_about(arrays: MappedArrays) -> About:
    return msgspec.json.decode(arrays.about, type=About)


def copy_verified(catalogue: Path, private: Path, rest: Rest = no_rest) -> About:
    """Copy the file, verifying the bytes that are written. An OSError is no fault of the catalogue's."""
    with private.open("wb") as copy:
        for piece in verified_pieces(catalogue):
            copy.write(piece)
            rest()
    return read_about(MappedArrays(private))
