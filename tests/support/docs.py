import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def code_block(page, containing):
    """The one fenced block of a page that holds this text."""
    blocks = re.findall(r"^```\w*\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    (block,) = (each for each in blocks if containing in each)
    return block
