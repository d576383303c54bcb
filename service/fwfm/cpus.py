"""How many CPUs this process may use."""

import os
from collections.abc import Iterator
from pathlib import Path


def usable_cpus(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The affinity mask's CPUs, or a cgroup's quota if less. That rounds down: throttling ruins p99."""
    return max(min([len(os.sched_getaffinity(0)), *_quotas(cgroups, membership)]), 1)


def _quotas(cgroups: Path, membership: Path) -> Iterator[int]:
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        if not controllers:  # version 2
            mounts = [cgroups]
            names = ["cpu.max"]
        elif "cpu" in controllers.split(","):  # version 1, whose mount may list them in another order
            mounts = list(cgroups.glob("*cpu*"))
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        for folder in (mount / level for mount in mounts for level in (group, *group.parents)):
            if all((folder / name).exists() for name in names):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if quota not in ("max", "-1"):
                    yield int(quota) // int(period)
