"""FwFM-FiLV's steps, with the arithmetic of `Learner.step`.

A step has two phases of tasks. First each tile of the batch is scored and differentiated. Then each field's
embeddings are updated, as are the dense weights. No two tasks of a phase write to the same memory, so the
result does not depend on which thread takes which, or on how many threads there are.
"""

import math

import numpy as np

from fwfm.compiled import bare_kernel, bare_step
from fwfm.compiled.intrinsics import address, as_index, prefetch
from fwfm.encoding.encoded import Floats
from fwfm_export.training.adagrad import NOISE_ROWS, SLOT, SQUARES
from fwfm_export.training.quick.arrays import (
    DenseWeights,
    SpanRows,
    SparseWeights,
    TaskCounters,
    TileResults,
    Workspace,
)
from fwfm_export.training.quick.intrinsics import (
    add_scaled,
    claim_counter,
    multiply,
    part,
    raise_counter,
    read_counter,
    sum_of_squares,
    yield_processor,
)
from fwfm_export.training.schedule import Schedule

ONE = np.float32(1)
HALF = np.float32(0.5)
CACHE_LINE = 64  # bytes
AHEAD = 24  # rows of the table that are fetched before an update needs them


@bare_kernel
def take_steps(
    sparse: SparseWeights,
    dense: DenseWeights,
    span: SpanRows,
    schedule: Schedule,
    results: TileResults,
    own: Workspace,
    counters: TaskCounters,
) -> None:
    """Any number of threads call this at once, each with its `own` workspace, and may begin at any time.

    A thread claims a task only once it can start, so one that waits for a processor seldom holds others up.
    """
    tiles, fields, _ = results.cells.shape
    tile_rows = len(own.spread) // sparse.draws.shape[1]
    per_step = tiles + 1 + fields
    while True:
        task = read_counter(counters.claimed)
        step = task // per_step
        if step == len(schedule.rates):
            return
        place = task - step * per_step
        phase_start = step * per_step + (0 if place < tiles else tiles)
        if read_counter(counters.done) < phase_start:
            yield_processor()
            continue
        if not claim_counter(counters.claimed, task):
            continue

        first = step * span.batch_size
        end = min(first + span.batch_size, len(span.ids))
        if place < tiles:
            start = first + place * tile_rows
            rows = min(tile_rows, end - start)
            if rows > 0:
                _read_tile(sparse, span, schedule, step, start, rows, own.vectors)
                _differentiate(dense, span, start, rows, results, place, own)
        elif place == tiles:
            used = (end - first + tile_rows - 1) // tile_rows
            _update_dense(dense, results, used, schedule.rates[step], schedule.shares[step])
        else:
            field = place - tiles - 1
            count = _sum_gradients(sparse, span, first, end, field, results.cells, own)
            _update_rows(sparse, own, count, schedule.rates[step], schedule.penalty_columns[step])
        raise_counter(counters.done)


@bare_step
def _fetch(rows: Floats, row: int) -> None:
    start = address(rows.ctypes.data) + row * rows.strides[0]
    for line in range(start, start + rows.strides[0], CACHE_LINE):
        prefetch(line)


@bare_step
def _read_tile(
    sparse: SparseWeights,
    span: SpanRows,
    schedule: Schedule,
    step: int,
    start: int,
    rows: int,
    vectors: Floats,
) -> None:
    """Each cell's vector, with noise. Draws go to a batch's ids in the order of `Cells.ids`."""
    n = len(vectors)
    k = sparse.draws.shape[1]
    first = step * span.batch_size
    batch_rows = min(span.batch_size, len(span.ids) - first)
    per_epoch = schedule.per_epoch[step]
    for row in range(rows):
        _fetch(sparse.rows, span.ids[start + row, 0])
    for field in range(n):
        draw = (schedule.draws[step, 0] + field * batch_rows + start - first) % NOISE_ROWS
        coming = as_index(min(field + 1, n - 1))
        for row in range(rows):
            ids = span.ids[as_index(start + row)]
            _fetch(sparse.rows, ids[coming])
            weights = sparse.rows[as_index(ids[field])]
            error = ONE / np.sqrt(sparse.l2 + per_epoch * weights[as_index(k + SQUARES)])
            add_scaled(part(vectors[field], row * k, k), weights, error, sparse.draws[as_index(draw)])
            draw += 1
            if draw == NOISE_ROWS:
                draw = 0
    if not len(span.weights):
        return

    for row in range(rows):
        for field in range(n):
            vector = part(vectors[field], row * k, k)
            cell = (start + row) * n + field
            for member in range(span.tail_starts[cell], span.tail_starts[cell + 1]):
                _fetch(sparse.rows, span.tails[min(member + AHEAD, len(span.tails) - 1)])
                weights = sparse.rows[as_index(span.tails[member])]
                error = ONE / np.sqrt(sparse.l2 + per_epoch * weights[k + SQUARES])
                draw = schedule.draws[step, 0] + n * batch_rows + member - span.tail_starts[first * n]
                add_scaled(vector, vector, ONE, weights)
                add_scaled(vector, vector, error, sparse.draws[draw % NOISE_ROWS])
            weight = span.weights[start + row, field]
            if weight != 1:
                for column in range(k):
                    vector[column] *= weight


@bare_step
def _differentiate(
    dense: DenseWeights,
    span: SpanRows,
    start: int,
    rows: int,
    results: TileResults,
    tile: int,
    own: Workspace,
) -> None:
    """With p = (r + rᵀ)v, a row's terms sum to ⟨p/2 + w, v⟩, and their gradient for v is p + w."""
    vectors = own.vectors
    spread = own.spread
    pulls = results.cells[tile]
    linear = results.linear[tile]
    n = len(vectors)
    k = (len(linear) - 1) // n
    width = rows * k

    multiply(pulls[:, :width], dense.matrix, vectors[:, :width], False)
    for column in range(width):
        spread[column] = 0
    for field in range(n):
        for column in range(width):
            partners = HALF * pulls[field, column] + dense.tiled[field, column]
            spread[column] += partners * vectors[field, column]

    loss = 0.0
    total_error = 0.0
    for row in range(rows):
        terms = part(spread, row * k, k)
        logit = dense.weights[-1] + span.offset
        for column in range(k):
            logit += terms[column]
        clicks = span.clicks[start + row]
        impressions = span.impressions[start + row]
        odds = math.exp(-abs(logit))  # of the less likely outcome
        loss += impressions * (max(logit, 0) + math.log1p(odds)) - clicks * logit
        error = impressions * (1 if logit > 0 else odds) / (1 + odds) - clicks
        total_error += error
        for column in range(k):
            terms[column] = error
    results.losses[tile] += loss
    linear[-1] = total_error

    scaled = own.scaled
    for field in range(n):
        for column in range(width):
            pulls[field, column] = (pulls[field, column] + dense.tiled[field, column]) * spread[column]
        for column in range(width):
            scaled[field, column] = vectors[field, column] * spread[column]
    multiply(results.pairs[tile], scaled[:, :width], vectors[:, :width], True)

    for field in range(n):  # w's gradient is the sum of the scaled vectors, folded in halves
        left = rows
        while left > 1:
            half = left // 2
            left -= half
            add_scaled(part(scaled[field], 0, half * k), scaled[field], ONE, part(scaled[field], left * k, 0))
        for column in range(k):
            linear[field * k + column] = scaled[field, column]


@bare_step
def _update_dense(dense: DenseWeights, results: TileResults, tiles: int, rate: float, share: float) -> None:
    """Tiles are summed in their order, so that every run rounds alike."""
    pairs = results.pairs[0]
    linear = results.linear[0]
    n = len(pairs)
    for tile in range(1, tiles):
        add_scaled(linear, linear, ONE, results.linear[tile])
        add_scaled(pairs, pairs, ONE, results.pairs[tile])

    penalty = dense.l2 * share
    pair = 0
    for field in range(n):
        for other in range(field + 1, n):
            _adagrad(dense, pair, pairs[field, other] * dense.mask[pair], penalty, rate)
            dense.matrix[field, other] = dense.matrix[other, field] = dense.weights[pair] * dense.mask[pair]
            pair += 1
    for place in range(len(linear) - 1):
        _adagrad(dense, pair + place, linear[place], penalty, rate)
    _adagrad(dense, len(dense.weights) - 1, linear[-1], np.float32(0), rate)

    k = (len(linear) - 1) // n
    for field in range(n):
        w = part(dense.weights, pair + field * k, k)
        for start in range(0, dense.tiled.shape[1], k):
            add_scaled(part(dense.tiled[field], start, k), w, np.float32(0), w)


@bare_step
def _adagrad(dense: DenseWeights, place: int, gradient: np.float32, penalty: np.float32, rate: float) -> None:
    gradient += penalty * dense.weights[place]
    dense.squares[place] += gradient * gradient
    dense.weights[place] -= rate * gradient / np.sqrt(dense.squares[place])


@bare_step
def _sum_gradients(
    sparse: SparseWeights, span: SpanRows, first: int, end: int, field: int, cells: Floats, own: Workspace
) -> int:
    """Of each of a field's features in the batch, into `own`. Gives how many there are."""
    tiles, n, width = cells.shape
    k = sparse.draws.shape[1]
    count = 0
    tile = 0
    column = 0
    for row in range(first, end):
        _fetch(sparse.rows, span.ids[as_index(min(row + AHEAD, end - 1)), as_index(field)])
        prefetch(address(cells[as_index(min(tile + 1, tiles - 1)), as_index(field)].ctypes.data) + 4 * column)
        gradient = part(cells[as_index(tile), as_index(field)], column, k)
        feature = span.ids[as_index(row), as_index(field)]
        if len(span.weights):
            weight = span.weights[row, field]
            count = _add_use(sparse, feature, weight, gradient, own, count)
            for member in range(span.tail_starts[row * n + field], span.tail_starts[row * n + field + 1]):
                count = _add_use(sparse, span.tails[member], weight, gradient, own, count)
        else:
            count = _add_use(sparse, feature, ONE, gradient, own, count)
        column += k
        if column == width:
            tile += 1
            column = 0
    return count


@bare_step
def _add_use(
    sparse: SparseWeights, feature: int, weight: np.float32, gradient: Floats, own: Workspace, count: int
) -> int:
    """Without a branch, which would be mispredicted: a new feature takes the next slot, whose sums are 0."""
    at = as_index(feature), as_index(len(gradient) + SLOT)
    is_new = sparse.slots[at] < 0
    slot = as_index(count if is_new else sparse.slots[at])
    sparse.slots[at] = slot
    own.touched[slot] = feature
    own.uses[slot] += ONE
    add_scaled(own.sums[slot], own.sums[slot], weight, gradient)
    return count + int(is_new)


@bare_step
def _update_rows(sparse: SparseWeights, own: Workspace, count: int, rate: float, penalty_column: int) -> None:
    k = sparse.draws.shape[1]
    for slot in range(count):
        weights = sparse.rows[as_index(own.touched[slot])]
        penalty = own.uses[slot] * weights[as_index(k + penalty_column)]
        add_scaled(own.sums[slot], own.sums[slot], penalty, weights)
        weights[as_index(k + SQUARES)] += sum_of_squares(own.sums[slot]) / np.float32(k)
    for slot in range(count):  # a loop of its own, so that it need not wait for each row's sum
        feature = as_index(own.touched[slot])
        weights = sparse.rows[feature]
        size = rate / np.sqrt(weights[as_index(k + SQUARES)])
        add_scaled(part(weights, 0, k), weights, -size, own.sums[slot])
        sparse.slots[feature, as_index(k + SLOT)] = -1
        own.uses[slot] = 0
    sums = part(own.sums[0], 0, count * k)
    for place in range(len(sums)):
        sums[place] = 0
