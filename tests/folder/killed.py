"""Publishes BUNDLE as a canary into copies of FOLDER, named FOLDER-N, each killed before its Nth change."""

import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

from fwfm.folder.commands import publish


def die_at(step):
    steps = count()

    def audit(event, arguments):
        writes = event == "open" and arguments[2] & os.O_WRONLY
        if (writes or event in ("os.mkdir", "os.rename", "os.rmdir")) and next(steps) == step:
            signal.raise_signal(signal.SIGKILL)

    sys.addaudithook(audit)


bundle, folder = map(Path, sys.argv[1:])
for step in count():
    copy = shutil.copytree(folder, folder.with_name(f"{folder.name}-{step}"), copy_function=os.link)
    if os.fork() == 0:
        die_at(step)
        publish(bundle, copy, canary=5, keep=1)
        sys.exit()
    if os.wait()[1] != signal.SIGKILL:
        break
