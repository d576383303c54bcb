"""Each scenario yields its findings. The defaults are the full forms."""

import os
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from chaos.load import ABANDONED, LOST, UNSENT, WRONG
from chaos.stage import Usage, memory_mb, usage
from fwfm.folder.commands import promote, rollback
from support.servers import free_port, wait_for

HAPROXY_CONFIG = Path(__file__).parents[2] / "deploy/haproxy.cfg"
OUTCOMES = {LOST: "no reply", WRONG: "wrong scores", ABANDONED: "abandoned", UNSENT: "unsent or stuck"}
DEADLINE = 0.020


class Finding(NamedTuple):
    text: str
    passed: bool
    timed: bool = False  # depends on a quiet machine or a long run, so the short forms leave it out


def versions(stage, changes=50, rate=1000, quiet_seconds=10, workers=1):
    """Versions change as fast as the server takes them, under steady auctions."""
    folder, cases, swaps, usages = stage.folder(), stage.good(min(rate, 2000)), [], []
    with stage.serve(folder, "--workers", workers) as server:
        with stage.load(server.port, cases, rate) as load:
            time.sleep(quiet_seconds / 5)
            quiet_from = time.monotonic()
            time.sleep(quiet_seconds)
            changing_from = time.monotonic()
            for change in range(1, changes + 1):
                version = _in_idle_time(_change, stage, folder, change)
                published = time.monotonic()
                wait_for(lambda: load.version.value == version)  # noqa: B023
                time.sleep(0.5)
                swaps.append((published, time.monotonic(), version))
                usages.append(_in_idle_time(usage, server))
        yield from _unharmed(server)
    records = load.records
    yield _all_as_expected(records)
    seen = len(np.unique(records["version"]))
    yield Finding(f"{changes} changes among {seen} versions", seen == 1 + changes - changes // 5)
    slowest = max(
        _seconds_to_swap(_sent(records, start, end), start, version) for start, end, version in swaps
    )
    yield Finding(f"slowest swap {slowest:.2f} s after its publish (at most 3)", slowest <= 3, timed=True)
    quiet, changing = _p99(_sent(records, quiet_from, changing_from)), _p99(_sent(records, changing_from))
    text = f"p99 {changing:.2f} ms while changing, {quiet:.2f} ms when quiet (at most twice that)"
    yield Finding(text, changing <= 2 * quiet, timed=True)
    median = 1000 * np.median(_sent(records, quiet_from, changing_from)["seconds"])
    text = f"quiet median {median:.2f} ms (with a p99 over 4 times that, the machine is too busy to tell)"
    yield Finding(text, quiet <= 4 * median, timed=True)
    yield from _level(usages)


def _change(stage, folder, number):
    """Mostly publishes; of every five changes, one goes by a canary and one is a rollback."""
    if number % 5 == 0:
        return int(rollback(folder).live[1:])
    if number % 5 == 3:
        stage.publish(folder, number, canary=50)
        promote(folder)
    else:
        stage.publish(folder, number)
    return number


def _in_idle_time(function, *arguments):
    """Publishing and measuring must not delay the load generator, as they would not on a real fleet."""
    idle = (0, os.SCHED_IDLE, os.sched_param(0))
    with ThreadPoolExecutor(1, initializer=os.sched_setscheduler, initargs=idle) as pool:
        return pool.submit(function, *arguments).result()


def _seconds_to_swap(records, published, version):
    return records["sent"][records["version"] != version].max(initial=published) - published


def restart(stage, rounds=3, rate=1000, grace_seconds=5):
    """Two replicas behind HAProxy are stopped and started in turn."""
    folder, cases, exits, left = stage.folder(), stage.good(min(rate, 2000)), [], []
    front, *ports = free_port(), free_port(), free_port()
    with ExitStack() as stack:

        def start(port):
            return stack.enter_context(stage.serve(folder, "--grace-seconds", grace_seconds, port=port))

        replicas = [start(port) for port in ports]
        with _haproxy(front, *ports), stage.load(front, cases, rate) as load:
            for turn in [0, 1] * rounds:
                _wait_until_all_serve(replicas)
                replicas[turn].process.terminate()
                exits.append(replicas[turn].process.wait(60))
                left += replicas[turn].scratch.rglob("*.onnx")
                replicas[turn] = start(ports[turn])
            _wait_until_all_serve(replicas)
    yield _all_as_expected(load.records)
    yield Finding(f"{len(exits)} restarts, with exit statuses {sorted(set(exits))}", not any(exits))
    yield Finding(f"{len(left)} copies of a model left behind", not left)


def _wait_until_all_serve(replicas):
    wait_for(lambda: all(replica.metric("fwfm_requests_total") > 100 for replica in replicas))


@contextmanager
def _haproxy(*ports):
    addresses = (f"127.0.0.1:{port}" for port in ports)
    environment = {**os.environ, **dict(zip(("FRONT", "REPLICA_A", "REPLICA_B"), addresses, strict=True))}
    command = ["haproxy", "-q", "-db", "-f", HAPROXY_CONFIG]
    with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL) as proxy:
        try:
            wait_for(lambda: any(each.status == psutil.CONN_LISTEN for each in proxy.net_connections()))
            yield
        finally:
            proxy.kill()


def overload(stage, seconds=20, requests=2000):
    """Twice the capacity is offered with 20 ms deadlines, and then half of it."""
    headers = f"X-Timeout-Ms: {DEADLINE * 1000:.0f}\r\n"
    usages, probes = [], []
    with stage.serve(stage.folder()) as server:
        with stage.load(server.port, stage.good(requests), np.inf) as flat_out:
            time.sleep(seconds / 4)
        capacity = (flat_out.records["outcome"] == 200).sum() / np.ptp(flat_out.records["sent"])
        with stage.load(server.port, stage.good(requests, headers=headers), 2 * capacity) as load:
            start = time.monotonic()
            while time.monotonic() < start + seconds:
                time.sleep(seconds / 40)
                usages.append(Usage(_in_idle_time(memory_mb, server)))  # listing sockets would slow them
                probes += [server.client.get(path) for path in ("/health/ready", "/metrics")]
            load.rate.value, end = capacity / 2, time.monotonic()
            time.sleep(seconds / 4)
        yield from _unharmed(server)
    yield _all_as_expected(flat_out.records)
    during, after = _sent(load.records, start, end), _sent(load.records, end)
    outcomes = load.records["outcome"]
    yield Finding(_tally(load.records), np.isin(outcomes, (200, 503, 504, UNSENT)).all())
    offered = (during["outcome"] != UNSENT).sum() / (end - start)
    text = f"capacity {capacity:,.0f} a second; sent {offered:,.0f} (twice that, within 5%)"
    yield Finding(text, offered >= 1.9 * capacity, timed=True)
    share = _in_time(during).sum() / (end - start) / capacity
    yield Finding(f"answered {share:.0%} of capacity within 20 ms (at least 70%)", share >= 0.7, timed=True)
    slowest = max(probe.elapsed.total_seconds() for probe in probes)
    text = f"{len(probes)} health checks and scrapes, the slowest in {slowest * 1000:.0f} ms"
    yield Finding(text, all(probe.status_code == 200 for probe in probes))
    recovery = after["sent"][~_in_time(after)].max(initial=end) - end
    yield Finding(
        f"last late reply {recovery:.2f} s after the overload (at most 1)", recovery <= 1, timed=True
    )
    yield from _level(usages, ["memory_mb"])


def _in_time(records):
    return (records["outcome"] == 200) & (records["seconds"] <= DEADLINE)


def soak(stage, seconds=600, rate=500, changes=40, read_timeout=10):
    """Good, bad and abandoned requests on two workers, while versions change."""
    folder, cases, usages = stage.folder(), stage.mixed(min(rate, 500)), []
    with stage.serve(folder, "--workers", 2, "--read-timeout-seconds", read_timeout) as server:
        with stage.load(server.port, cases, rate) as load:
            start = time.monotonic()
            for change in range(1, changes + 1):
                _change(stage, folder, change)
                time.sleep(max(0, start + seconds * change / changes - time.monotonic()))
                usages.append(_in_idle_time(usage, server))
        yield from _unharmed(server)
    yield _all_as_expected(load.records)
    yield from _level(usages)


def _sent(records, start, end=np.inf):
    return records[(records["sent"] >= start) & (records["sent"] < end)]


def _p99(records):
    return 1000 * np.quantile(records["seconds"], 0.99)


def _tally(records):
    counts = sorted(Counter(records["outcome"].astype(int).tolist()).items())
    return f"{len(records):,} requests (" + ", ".join(f"{OUTCOMES.get(o, o)}: {n:,}" for o, n in counts) + ")"


def _all_as_expected(records):
    faults = records[records["outcome"] != records["expected"]]
    text = f"{_tally(records)}; not as expected: {_tally(faults) if len(faults) else 'none'}"
    return Finding(text, len(faults) == 0 and (records["outcome"] == 200).any())


def _unharmed(server):
    failures = server.metric("fwfm_requests_total", code="500") + server.log().count("Traceback")
    failed_loads = server.metric("fwfm_model_loads_total", result="failed")
    text = f"the server counts {failures:.0f} internal errors and {failed_loads:.0f} failed loads"
    yield Finding(text, failures + failed_loads == 0)


def _level(usages, names=Usage._fields):
    """The second fifth of the samples against the last: the first is left to warming up."""
    fifths = np.array_split(np.array(usages), min(5, len(usages)))
    early, late = (Usage(*np.median(fifths[index], axis=0)) for index in (1, -1))
    for name in names:
        before, after = getattr(early, name), getattr(late, name)
        yield Finding(f"{name} {before:.0f} early, {after:.0f} late", after <= 1.05 * before + 2, timed=True)
