"""Finds the few ads that may win, from estimates of log(bid × probabilities) whose error is bounded.

An ad's embeddings are rounded to one byte a number, and a context's vector to two, which makes a pass over
the catalogue several times quicker than one in float32. No ad that could win is ever left out.
"""

import numpy as np
from numpy.typing import NDArray

from fwfm.compiled import kernel, step
from fwfm.compiled.intrinsics import address, as_index, prefetch
from fwfm.compiled.vectors import BYTE_LANES, byte_dots
from fwfm.encoding.encoded import Floats, Ids

LARGEST_BYTE = 127
CACHE_LINE = 64
ROWS_AHEAD = 16
LOG_SIGMOID_ERROR = 0.01  # `log_sigmoid` is within 0.007, and float32 loses the rest
RELATIVE_ERROR = 1e-5  # of a sum of estimates in float32


@step
def log_sigmoid(logit: np.float32) -> np.float32:
    """Roughly, and with no call, so that a loop over it takes eight numbers at a time."""
    bend = max(np.float32(1) - abs(logit) * np.float32(1 / 10.75), np.float32(0))
    bend *= bend
    bend *= bend
    return min(logit, np.float32(0)) - np.float32(0.693147) * bend * bend


@kernel
def add_estimates(
    rows: Ids,
    coarse: NDArray[np.int8],
    units: NDArray[np.float64],
    own: NDArray[np.float64],
    u: NDArray[np.float64],
    shared: float,
    estimates: Floats,
) -> float:
    """Add the log of each row's probability, and give the most by which one can be wrong.

    `coarse` has each ad's embeddings in multiples of `units`. Up to a block past its end is
    read and ignored, so it must lie in a file of `packed_arrays`, whose contents come after it.
    """
    fields, dim = units.shape
    width = fields * dim
    blocks = (width + BYTE_LANES - 1) // BYTE_LANES
    wanted = np.empty(width)
    largest = 0.0
    for j in range(fields):
        for k in range(dim):
            wanted[j * dim + k] = u[j, k] * units[j, k]
            largest = max(largest, abs(wanted[j * dim + k]))
    most = min(2**15 - 1, (2**31 - 1) // (LARGEST_BYTE * max(width, 1)))  # so that no sum overflows
    unit = max(largest / most, 1e-300)
    shorts = np.zeros(blocks * BYTE_LANES, np.int16)
    error = LOG_SIGMOID_ERROR
    for place in range(width):
        shorts[place] = np.rint(wanted[place] / unit)
        error += 0.501 * abs(wanted[place]) + LARGEST_BYTE * abs(wanted[place] - unit * shorts[place])

    count = len(rows)
    logits = np.empty(count + 3, np.float32)
    start = address(coarse.ctypes.data)
    is_scattered = count > 0 and rows[-1] - rows[0] > 2 * count
    for first in range(0, count, 4):
        if is_scattered:  # else the processor fetches ahead by itself
            for place in range(first + ROWS_AHEAD, min(first + ROWS_AHEAD + 4, count)):
                coming = rows[as_index(place)]
                prefetch(address(own.ctypes.data) + 8 * coming)
                for at in range(0, width + CACHE_LINE - 1, CACHE_LINE):
                    prefetch(start + coming * width + min(at, width - 1))
        a = rows[as_index(first)]
        b = rows[as_index(min(first + 1, count - 1))]
        c = rows[as_index(min(first + 2, count - 1))]
        d = rows[as_index(min(first + 3, count - 1))]
        four = start + a * width, start + b * width, start + c * width, start + d * width
        products = byte_dots(address(shorts.ctypes.data), four, blocks)
        logits[as_index(first)] = own[as_index(a)] + shared + unit * products[0]
        logits[as_index(first + 1)] = own[as_index(b)] + shared + unit * products[1]
        logits[as_index(first + 2)] = own[as_index(c)] + shared + unit * products[2]
        logits[as_index(first + 3)] = own[as_index(d)] + shared + unit * products[3]
    shorts[:] = 0  # numba frees an array after its last use
    for place in range(count):
        estimates[place] += log_sigmoid(logits[place])  # its slope is at most 1, so the error does not grow
    return error


@step
def replace_least(heap: Floats, estimate: float) -> None:
    place = 0
    while True:
        child = 2 * place + 1
        if child + 1 < len(heap) and heap[child + 1] < heap[child]:
            child += 1
        if child >= len(heap) or heap[child] >= estimate:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = estimate


@step
def floor_of(least: float, error: float) -> float:
    """An ad below this is worth less than every ad whose estimate is `least` or more."""
    return least - 2 * error - RELATIVE_ERROR * abs(least)


@kernel
def keep_contenders(rows: Ids, estimates: Floats, log_bids: Floats, error: float, best: Floats) -> int:
    """Move the rows that may be among the best to the front, in order, and give their number.

    `best` is a heap of the highest estimates so far, one for each winner. It starts as all −∞.
    """
    kept = 0
    floor = floor_of(best[0], error)
    for place in range(len(rows)):
        estimate = estimates[place]
        if len(log_bids):
            estimate += log_bids[as_index(rows[place])]
        if estimate >= floor:
            rows[kept] = rows[place]
            estimates[kept] = estimate
            kept += 1
            if estimate > best[0]:
                replace_least(best, estimate)
                floor = floor_of(best[0], error)
    contenders = 0
    for place in range(kept):
        if estimates[place] >= floor:
            rows[contenders] = rows[place]
            contenders += 1
    return contenders
