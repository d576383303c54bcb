"""Versions change and replicas restart. Each scenario yields its findings; its defaults are the full form."""

import os
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil

from chaos.findings import Finding, all_as_expected, level, p99, sent_between, unharmed
from chaos.stage import usage
from fwfm.folder.commands import promote, rollback
from fwfm_export import publish_catalogue
from support.servers import free_port, wait_for

HAPROXY_CONFIG = Path(__file__).parents[2] / "deploy/haproxy.cfg"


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
                version = stage.in_idle_time(change_version, stage, folder, change)
                published = time.monotonic()
                wait_for(lambda: load.version.value == version)  # noqa: B023
                time.sleep(0.5)
                swaps.append((published, time.monotonic(), version))
                usages.append(stage.in_idle_time(usage, server))
        yield from unharmed(server)
    records = load.records
    yield all_as_expected(records)
    seen = len(np.unique(records["version"]))
    yield Finding(f"{changes} changes among {seen} versions", seen == 1 + changes - changes // 5)
    slowest = max(
        _seconds_to_swap(sent_between(records, start, end), start, version) for start, end, version in swaps
    )
    yield Finding(f"slowest swap {slowest:.2f} s after its publish (at most 3)", slowest <= 3, timed=True)
    quiet, changing = (
        p99(sent_between(records, quiet_from, changing_from)),
        p99(sent_between(records, changing_from)),
    )
    text = f"p99 {changing:.2f} ms while changing, {quiet:.2f} ms when quiet (at most twice that)"
    yield Finding(text, changing <= 2 * quiet, timed=True)
    median = 1000 * np.median(sent_between(records, quiet_from, changing_from)["seconds"])
    text = f"quiet median {median:.2f} ms (with a p99 over 4 times that, the machine is too busy to tell)"
    yield Finding(text, quiet <= 4 * median, timed=True)
    yield from level(usages)


def change_version(stage, folder, number):
    """Mostly publishes; of every five changes, one goes by a canary and one is a rollback."""
    if number % 5 == 0:
        return int(rollback(folder).live[1:])
    if number % 5 == 3:
        stage.publish(folder, number, canary=50)
        promote(folder)
    else:
        stage.publish(folder, number)
    return number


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
    yield all_as_expected(load.records)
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


def soak(stage, seconds=600, rate=500, changes=40, read_timeout=10):
    """Good, bad and abandoned requests on two workers, while versions change."""
    folder, cases, usages = stage.folder(), stage.mixed(min(rate, 500)), []
    with stage.serve(folder, "--workers", 2, "--read-timeout-seconds", read_timeout) as server:
        with stage.load(server.port, cases, rate) as load:
            start = time.monotonic()
            for change in range(1, changes + 1):
                change_version(stage, folder, change)
                time.sleep(max(0, start + seconds * change / changes - time.monotonic()))
                usages.append(stage.in_idle_time(usage, server))
        yield from unharmed(server)
    yield all_as_expected(load.records)
    yield from level(usages)


def catalogues(stage, changes=12, rate=500, ads=100_000):
    """Catalogues and versions change together, under auctions by id and rankings."""
    folder, delays, usages = stage.folder(), [], []
    frames, cases = stage.catalogues(ads)
    publish_catalogue(folder, frames[0], key="id", bid="bid")
    with stage.serve(folder, "--workers", 2) as server:
        with stage.load(server.port, cases, rate) as load:
            for change in range(1, changes + 1):
                version = stage.in_idle_time(change_version, stage, folder, change)
                variant = change % len(frames)
                publish_catalogue(folder, frames[variant], key="id", bid="bid")
                published = time.monotonic()
                wait_for(lambda: load.variant.value == variant)  # noqa: B023
                delays.append(time.monotonic() - published)
                wait_for(lambda: load.version.value == version)  # noqa: B023
                time.sleep(0.7)
                usages.append(stage.in_idle_time(usage, server))
        yield from unharmed(server)
    yield all_as_expected(load.records)
    text = f"{changes} catalogues of {ads:,} ads, each live within {max(delays):.2f} s (at most 3)"
    yield Finding(text, max(delays) <= 3, timed=True)
    yield from level(usages)
