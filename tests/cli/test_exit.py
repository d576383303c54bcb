"""How the `fwfm` process ends."""

import subprocess
import sys

PROGRAM = """
import atexit, os, sys
import fwfm.cli

class Slow:
    def __del__(self, write=os.write):
        write(1, b"taken apart\\n")

def command():
    sys.kept = Slow()
    atexit.register(os.write, 1, b"cleaned up\\n")
    {ending}

fwfm.cli.main = command
fwfm.cli.run()
"""


def ended_by(ending):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM.format(ending=ending)], capture_output=True, text=True
    )
    return done.returncode, done.stdout.splitlines()


def test_success_skips_the_teardown_but_not_a_librarys_cleaning_up():
    assert ended_by("return") == (0, ["cleaned up"])


def test_a_failure_keeps_its_status():
    assert ended_by("sys.exit(3)") == (3, ["cleaned up", "taken apart"])
