"""Run the full scenarios: PYTHONPATH=tests:. python -m chaos [SCENARIO ...]"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.workloads import STANDARD
from chaos.scenarios import overload, restart, soak, versions
from chaos.stage import Stage

SCENARIOS = {scenario.__name__: scenario for scenario in (versions, overload, restart, soak)}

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
