"""What the loader tells the workers to serve."""

from pathlib import Path

import msgspec

PLAN = "plan.json"


class Staged(msgspec.Struct, frozen=True):
    """A verified private copy of a version."""

    name: str
    folder: str
    slot: int  # of its counters on the board
    fields: tuple[str, ...]


class Plan(msgspec.Struct, frozen=True):
    live: Staged
    canary: Staged | None = None
    canary_percent: float = 0
    known_fields: frozenset[str] = frozenset()
    retired: tuple[Staged, ...] = ()  # latest first; their counters are still reported

    @property
    def in_use(self) -> tuple[Staged, ...]:
        return (self.live, self.canary) if self.canary else (self.live,)


def read_plan(scratch: Path) -> Plan:
    return msgspec.json.decode((scratch / PLAN).read_bytes(), type=Plan)


def write_plan(scratch: Path, plan: Plan) -> None:
    partial = scratch / f"{PLAN}.partial"
    partial.write_bytes(msgspec.json.encode(plan))
    partial.replace(scratch / PLAN)
