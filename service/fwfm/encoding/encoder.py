"""The one encoder, compiled: packed candidates and their context become the arrays of an `Encoded`."""

from typing import NamedTuple

import numpy as np

from fwfm.compiled import kernel, large_step, step
from fwfm.compiled.intrinsics import address, as_index, float_of_bits, load64, prefetch
from fwfm.encoding import rule
from fwfm.encoding.encoded import Floats, Ids, Integers
from fwfm.encoding.messagepack import address_of, array_length, enter_array
from fwfm.encoding.scanning import CURSOR, PASSED_OVER, Cursor, first_member, member_count, refuse, scan
from fwfm.encoding.specs import SCALE, Spec, Specs
from fwfm.encoding.table import ABSENT_KEY, has_value, id_of, table_of

NULL, MISSING = range(2)  # the rows of `counts`
NOWHERE, IN_CONTEXT = -1, -2
CONTEXT_ROW = -1  # stands for a row in a fault's place

# An `Encoded`'s ids and weights, and its tails' lengths and ids. A named tuple is slow to leave a kernel.
Arrays = tuple[Ids, Floats | None, Ids | None, Ids | None]


class Scanned(NamedTuple):
    """A request's keys, as `scanning` describes them, and where each of the n fields has its own."""

    keys: Integers  # [rows, columns]
    context_keys: Integers  # [n]; ABSENT_KEY for a field that is not in the context
    sources: Integers  # [n]: a column of `keys`, IN_CONTEXT or NOWHERE
    members: Integers  # the lists' fingerprints, each replaced by its id when it is looked up


@kernel
def encode(
    packed: bytes,
    places: Integers,
    rows: int,
    by_column: bool,
    specs: Specs,
    apart: bool,
    counts: Integers,
) -> tuple[tuple[int, int, int], Ids | None, Arrays | None, Arrays | None]:
    """`packed` is ([context values], cells), and `places` has the field of each name, the context's first.

    The context is kept `apart` if that is asked for, or if it has a list that would have to be repeated.
    Gives a fault as (outcome, field, row). Where its outcome is 0, `counts` has grown, and there follow the
    fields that the rows bring (None for all), their `Arrays`, and the context's or None.
    """
    n = len(specs)
    has_lists = False
    for field in range(n):
        has_lists |= specs[field].is_list != 0
    members = np.empty(len(packed) if has_lists else 0, np.int64)
    cursors = np.empty(1, CURSOR)
    cursor = cursors[0]
    cursor.member_count = cursor.texts = cursor.fault = cursor.field = 0
    cursor.at = enter_array(address_of(packed))
    cursor.members = address(members.ctypes.data)

    shared = array_length(enter_array(cursor.at))
    sent = np.empty((1, shared), np.int64)
    keys = np.empty((rows, len(places) - shared), np.int64)
    scanned = Scanned(keys, np.empty(n, np.int64), np.empty(n, np.int64), members)
    for field in range(n):  # np.zeros and its like are slow to compile
        scanned.context_keys[field] = ABSENT_KEY
        scanned.sources[field] = NOWHERE
    scan(cursors, places[:shared], bool(0), specs, sent)  # a literal False would be compiled apart
    cursor.row = CONTEXT_ROW
    if not cursor.fault:
        scan(cursors, places[shared:], by_column, specs, keys)
    has_tails = False
    if not cursor.fault:
        for column in range(shared):
            field = places[column]
            if field == PASSED_OVER:
                continue
            scanned.sources[field] = IN_CONTEXT
            scanned.context_keys[field] = sent[0, column]
            has_tails |= specs[field].is_list != 0 and member_count(sent[0, column]) > 1
        find_sources(scanned, places[shared:], cursor)
    if not cursor.fault:
        check_required(scanned, specs, cursor)
    fault = cursors[0].fault, cursors[0].field, cursors[0].row  # numba frees an array after its last use
    if fault[0]:
        return fault, None, None, None

    every_field = np.empty(n, np.int32)
    brought = np.empty(n, np.int32)
    width = 0
    for field in range(n):
        every_field[field] = brought[width] = field
        width += scanned.sources[field] >= 0
    apart = has_tails or (apart and 0 < width < n)
    own = look_up(scanned, brought[:width] if apart else every_field, bool(0), specs, counts)
    if not apart:
        return fault, None, own, None
    return fault, brought[:width], own, look_up(scanned, every_field, bool(1), specs, counts)


@step
def find_sources(scanned: Scanned, fields: Integers, cursor: Cursor) -> None:
    """A column counts as sent if any candidate has its key."""
    for column, field in enumerate(fields):
        for row in range(len(scanned.keys)):
            if scanned.keys[row, column] != ABSENT_KEY:
                if scanned.sources[field] == IN_CONTEXT:
                    refuse(cursor, rule.IN_BOTH_PLACES, field, row)
                scanned.sources[field] = column
                break


@step
def check_required(scanned: Scanned, specs: Specs, cursor: Cursor) -> None:
    for field, source in enumerate(scanned.sources):
        if specs[field].required and source != IN_CONTEXT:
            for row in range(len(scanned.keys)):
                if source == NOWHERE or scanned.keys[row, source] == ABSENT_KEY:
                    refuse(cursor, rule.LEFT_OUT, field, row)
                    return


@step
def prefetch_row(weights: int, row_bytes: int, feature: int) -> None:
    prefetch(weights + feature * row_bytes)
    prefetch(weights + (feature + 1) * row_bytes - 1)


@step
def look_up_list(spec: Spec, key: int, members: Integers) -> bool:
    """Turn a list's fingerprints into ids. Gives whether all are NULL."""
    table = table_of(spec)
    all_null = True
    for member in range(first_member(key), first_member(key) + member_count(key)):
        found = id_of(table, members[as_index(member)])
        prefetch_row(spec.weights, spec.row_bytes, found)
        members[as_index(member)] = found
        all_null &= found == table.null_id
    return all_null


@large_step
def look_up(scanned: Scanned, fields: Ids, as_context: bool, specs: Specs, counts: Integers) -> Arrays:
    """The `fields` of every row; or, `as_context`, one row with weight 0 in the candidates' fields."""
    keys, context_keys, sources, members = scanned
    rows = 1 if as_context else len(keys)
    has_lists = len(members) > 0
    weighted = has_lists or as_context
    for field in range(len(specs)):
        weighted |= specs[field].transform == SCALE
    ids = np.empty((rows, len(fields)), np.int32)
    weights = np.empty((rows if weighted else 0, len(fields)), np.float32)
    lengths = np.empty((rows if has_lists else 0, len(fields)), np.int32)
    weights.fill(1)
    lengths.fill(0)

    for place, field in enumerate(fields):
        spec = specs[field]
        source = sources[field]
        if as_context and source >= 0:
            ids[0, place] = spec.null_id
            weights[0, place] = 0
            continue
        # Keys are loaded by address, so that one loop serves a column and the context's one value.
        first_key = address(keys.ctypes.data) + 8 * source
        distinct_rows = rows
        if source < 0:
            first_key = address(context_keys.ctypes.data) + 8 * field
            distinct_rows = 1 if rows else 0
        table = table_of(spec)
        weights_at = spec.weights
        row_bytes = spec.row_bytes
        is_list = spec.is_list != 0
        is_scale = spec.transform == SCALE
        null = missing = 0
        for row in range(distinct_rows):
            key = load64(first_key + row * keys.strides[0])
            if not has_value(key):
                found = spec.missing_id
                missing += 1
                if is_scale:
                    weights[row, place] = spec.missing_scale
            elif not (is_list or is_scale):
                found = id_of(table, key)
                prefetch_row(weights_at, row_bytes, found)
                null += found == table.null_id
            elif is_list:
                null += look_up_list(spec, key, members)
                found = members[first_member(key)]
                weights[row, place] = 1 / member_count(key)
                lengths[row, place] = member_count(key) - 1
            else:
                found = table.null_id
                weights[row, place] = float_of_bits(~key)
            ids[as_index(row), as_index(place)] = found
        for row in range(distinct_rows, rows):
            ids[row, place] = ids[0, place]
        for row in range(distinct_rows, len(weights)):
            weights[row, place] = weights[0, place]
        candidates_each = 1 if source >= 0 else len(keys)
        counts[NULL, field] += null * candidates_each
        counts[MISSING, field] += missing * candidates_each

    # An array takes far longer to leave a kernel than None does.
    return (
        ids,
        weights if weighted else None,
        lengths if has_lists else None,
        tail_ids(scanned, fields, lengths) if has_lists else None,
    )


@step
def tail_ids(scanned: Scanned, fields: Ids, lengths: Ids) -> Ids:
    total = 0
    for length in lengths.flat:
        total += int(length)
    tails = np.empty(total, np.int32)
    filled = 0
    for row in range(len(lengths)):
        for place, field in enumerate(fields):
            if lengths[row, place]:
                source = scanned.sources[field]
                key = scanned.keys[row, source] if source >= 0 else scanned.context_keys[field]
                for member in range(1, member_count(key)):
                    tails[filled] = scanned.members[first_member(key) + member]
                    filled += 1
    return tails
