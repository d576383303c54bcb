"""Benchmarks of fwfm. `docs/performance.md` has the method and the results."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # inherited by every server that is started, peers included
