"""What a scenario concludes from the load's records and the server's own account."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from chaos.load import ABANDONED, LOST, UNSENT, WRONG
from chaos.stage import Usage

OUTCOMES = {LOST: "no reply", WRONG: "wrong scores", ABANDONED: "abandoned", UNSENT: "unsent or stuck"}


class Finding(NamedTuple):
    text: str
    passed: bool
    timed: bool = False  # depends on a quiet machine, so the short forms leave it out


def sent_between(records, start, end=np.inf):
    return records[(records["sent"] >= start) & (records["sent"] < end)]


def p99(records):
    return 1000 * np.quantile(records["seconds"], 0.99)


def tally(records):
    counts = sorted(Counter(records["outcome"].astype(int).tolist()).items())
    return f"{len(records):,} requests (" + ", ".join(f"{OUTCOMES.get(o, o)}: {n:,}" for o, n in counts) + ")"


def all_as_expected(records):
    faults = records[records["outcome"] != records["expected"]]
    text = f"{tally(records)}; not as expected: {tally(faults) if len(faults) else 'none'}"
    return Finding(text, len(faults) == 0 and (records["outcome"] == 200).any())


def unharmed(server):
    failures = server.metric("fwfm_requests_total", code="500") + server.log().count("Traceback")
    failed_loads = server.metric("fwfm_model_loads_total", result="failed")
    restarts = server.metric("fwfm_process_restarts_total")
    text = f"{failures:.0f} internal errors, {failed_loads:.0f} failed loads, {restarts:.0f} processes lost"
    yield Finding(text, failures + failed_loads + restarts == 0)


def level(usages, names=Usage._fields):
    """The least of the samples' second fifth against that of the last: the first is left to warming up."""
    fifths = np.array_split(np.array(usages), min(5, len(usages)))
    early, late = (Usage(*np.min(fifths[index], axis=0)) for index in (1, -1))
    for name in names:
        before, after = getattr(early, name), getattr(late, name)
        yield Finding(f"{name} {before:.0f} early, {after:.0f} late", after <= 1.05 * before + 2)
