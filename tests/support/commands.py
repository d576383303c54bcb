import subprocess
import sys
from pathlib import Path

FWFM = str(Path(sys.executable).with_name("fwfm"))


def fwfm(*args, check=True, **options):
    """Run the real command. Whatever happens, it must not show a traceback."""
    result = subprocess.run([FWFM, *map(str, args)], capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, result.stderr
    return result
