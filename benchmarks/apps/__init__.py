"""The servers that fwfm is compared with. Each runs as `python -m MODULE MODEL PORT`."""
