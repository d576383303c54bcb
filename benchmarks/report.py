"""The command line that the benchmarks share, and the Markdown that they write."""

import argparse
import logging
import platform
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from benchmarks.cache import ROOT
from benchmarks.servers import CORES, Void

PAGE = ROOT / "docs" / "performance.md"


def options(description: str | None, seconds: int, **lists: Iterable[str]) -> argparse.ArgumentParser:
    """Each of `lists` becomes an option that picks among its names."""
    parser = argparse.ArgumentParser(description=description)
    for option, names in lists.items():
        parser.add_argument(f"--{option}", nargs="+", choices=list(names), default=list(names))
    parser.add_argument("--seconds", type=int, default=seconds, help="length of a run (default %(default)s)")
    parser.add_argument("--repeats", type=int, default=3, help="runs per figure (default %(default)s)")
    parser.add_argument("--prepare", action="store_true", help="build what is needed, and time nothing")
    parser.add_argument("--write", action="store_true", help="put the results in docs/performance.md")
    return parser


def main(section: str, parser: argparse.ArgumentParser, measure: Callable[[argparse.Namespace], str]) -> None:
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    if args.write and any(
        isinstance(chosen, list) and chosen != parser.get_default(option)
        for option, chosen in vars(args).items()
    ):
        parser.error("--write needs a whole run: leave out the options that pick a part")
    if len(CORES) < 2:
        parser.error("two cores are needed: one for the server, one for wrk")
    try:
        text = measure(args)
    except Void as error:
        sys.exit(f"The run is void: {error}")
    if args.prepare:
        return
    runs = f"Medians of {args.repeats} runs" if args.repeats > 1 else "Single runs"
    text += f"\n\n{runs} of {args.seconds} s. {machine()}"
    print(text)
    if args.write:
        publish(section, text)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "uvicorn"))
    processor = model[1] if model else platform.machine()
    return f"{processor}, {len(CORES)} cores; Python {platform.python_version()}, {libraries}."


def publish(section: str, text: str) -> None:
    """Replace what stands between a section's two markers."""
    start, end = f"<!-- {section} -->\n", f"<!-- /{section} -->\n"
    before, rest = PAGE.read_text().split(start)
    PAGE.write_text(f"{before}{start}{text}\n{end}{rest.split(end)[1]}")


def figure(number: float) -> str:
    """Three significant digits."""
    rounded = float(f"{number:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:#.3g}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table that also lines up in a terminal."""
    lines = [header, *rows]
    first, *others = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    return "\n".join(
        "| " + " | ".join([name.ljust(first), *map(str.rjust, cells, others)]) + " |"
        for name, *cells in lines
    )
