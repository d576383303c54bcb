"""Run the full scenarios: PYTHONPATH=tests:. python -m chaos [SCENARIO ...]"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.workloads import STANDARD
from chaos.changes import catalogues, restart, soak, versions
from chaos.faults import neighbours, outages
from chaos.overload import flood, overload
from chaos.stage import Stage

SCENARIOS = {
    each.__name__: each
    for each in (versions, catalogues, overload, flood, neighbours, outages, restart, soak)
}

parser = argparse.ArgumentParser(prog="python -m chaos", description="Needs Linux, two CPUs and haproxy.")
parser.add_argument("names", nargs="*", metavar="SCENARIO", help=f"{', '.join(SCENARIOS)} (default: all)")
names = parser.parse_args().names or list(SCENARIOS)
if unknown := set(names) - set(SCENARIOS):
    parser.error(f"no scenario named {', '.join(unknown)}; there are {', '.join(SCENARIOS)}")

missed = 0
with tempfile.TemporaryDirectory(prefix="chaos-") as root:
    stage = Stage(Path(root), STANDARD, pinned=True)
    for name in names:
        print(f"{name}: {SCENARIOS[name].__doc__}", flush=True)
        for finding in SCENARIOS[name](stage):
            print(f"  {'ok  ' if finding.passed else 'MISS'}  {finding.text}", flush=True)
            missed += not finding.passed
sys.exit(1 if missed else 0)
