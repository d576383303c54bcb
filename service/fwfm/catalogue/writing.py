"""Writes a catalogue's file from columns that have been checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.files import version_name
from fwfm.bundle.manifest import Field
from fwfm.catalogue.packed_arrays import ArrayWriter
from fwfm.catalogue.stored import CELLS_PER_PART, About, ColumnRecord
from fwfm.encoding import values
from fwfm.encoding.encoded import Ids, Integers
from fwfm.encoding.vocabulary import Vocabulary


@dataclass(frozen=True)
class RawColumn:
    """Ad number i has the cell `cells[codes[i]]`: a string, number, boolean, None or list of those."""

    rule: Field  # its name, and how filters read it
    cells: list[Any]
    codes: Ids


def write_catalogue(
    path: Path, columns: Sequence[RawColumn], key: str, bid: str | None, bids: NDArray[np.float64] | None
) -> About:
    """The `key` column has one cell for each ad, in order."""
    (key_column,) = (column for column in columns if column.rule.name == key)
    with path.open("wb") as file:
        writer = ArrayWriter(file)
        records = tuple(_write_column(writer, place, column) for place, column in enumerate(columns))
        keys = [text.encode() for text in values.features(key_column.rule, key_column.cells)]
        _write_joined(writer, "keys", "key_starts", keys)
        if bids is not None:
            writer.add("bids", bids)
            with np.errstate(divide="ignore"):
                writer.add("log_bids", np.log(bids).astype(np.float32))
        now = datetime.now(UTC)
        about = About(version_name(now), now, len(keys), key, bid, records)
        writer.finish(about)
    return about


def _write_joined(writer: ArrayWriter, name: str, starts_name: str, pieces: Sequence[bytes]) -> None:
    writer.add(name, np.frombuffer(b"".join(pieces), np.uint8))
    writer.add(starts_name, _starts(np.fromiter(map(len, pieces), np.int64, len(pieces))))


def _starts(lengths: NDArray[Any]) -> Integers:
    """Where each run begins, and then where the last one ends."""
    return np.concatenate([[0], lengths.cumsum()]).astype(np.int64)


def _write_column(writer: ArrayWriter, place: int, column: RawColumn) -> ColumnRecord:
    firsts = range(0, len(column.cells), CELLS_PER_PART)
    parts = [msgspec.msgpack.encode(column.cells[first : first + CELLS_PER_PART]) for first in firsts]
    _write_joined(writer, f"{place}.cells", f"{place}.part_starts", parts)
    writer.add(f"{place}.codes", column.codes)

    features = dict.fromkeys(values.features(column.rule, column.cells))
    if column.rule.is_list:
        features[""] = None  # for empty lists, which have no members
    vocabulary = Vocabulary.build([column.rule], [list(features)])
    encoded = vocabulary.encode({column.rule.name: column.cells}).take(column.codes)
    held = encoded.ids.ravel()
    holders = np.arange(len(held))
    if encoded.tails is not None:
        held = np.concatenate([held, encoded.tails.ids])
        holders = np.concatenate([holders, encoded.tails.cells()])
    pairs = np.sort(held.astype(np.int64) << 32 | holders)
    writer.add(f"{place}.table", vocabulary.table.view(np.uint8))
    writer.add(f"{place}.holders", pairs.astype(np.int32))  # the low half
    writer.add(f"{place}.starts", _starts(np.bincount(held, minlength=vocabulary.size)))

    # A filter's values are lone ones, even where the cells are lists.
    rule = column.rule.model_dump(
        mode="json", exclude_defaults=True, exclude={"is_list", "separator", "kind"}
    )
    return ColumnRecord(column.rule.name, rule, len(features))
