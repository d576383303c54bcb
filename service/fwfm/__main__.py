from fwfm.cli import run

run()
