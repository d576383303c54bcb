"""Prints the median milliseconds of a float32 product and partition in numpy, with no server around them."""

import statistics
import sys
import time

import numpy as np


def median_milliseconds(ads: int, width: int, top_k: int, seconds: float) -> float:
    random = np.random.default_rng(0)
    rows = random.standard_normal((ads, width), np.float32)
    times = []
    stop = time.perf_counter() + seconds
    while time.perf_counter() < stop:
        context = random.standard_normal(width, np.float32)
        start = time.perf_counter()
        np.argpartition(rows @ context, -top_k)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


if __name__ == "__main__":
    print(median_milliseconds(*map(int, sys.argv[1:])))
