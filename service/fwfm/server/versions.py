"""The versions that one worker serves, and which of them a request gets."""

import asyncio
import hashlib
import random
from pathlib import Path

from fwfm.model.model import Model
from fwfm.server.board import Board
from fwfm.server.logs import log
from fwfm.server.pacing import paced
from fwfm.server.plan import Plan, Staged, read_plan
from fwfm.server.refusals import NotFound
from fwfm.server.settings import Settings
from fwfm.server.wire import WIRES

REST_SECONDS = 0.005  # between the steps of a load, for the requests that waited to be answered


class Version:
    """A model with its decoders and counters: swapped as one, so no request sees a mixture."""

    def __init__(self, staged: Staged, model: Model, unused: frozenset[str], owner: "Versions") -> None:
        self.name, self.staged, self.model, self.unused = staged.name, staged, model, unused
        self.wires = {wire: wire(staged.name, staged.fields, unused, owner.settings) for wire in WIRES}
        self.field_counts = owner.board.field_counts(staged.slot, len(staged.fields))[owner.worker]
        self.probabilities = owner.board.probabilities[staged.slot, owner.worker]


class Versions:
    def __init__(self, settings: Settings, scratch: Path, board: Board, worker: int) -> None:
        self.settings, self.scratch, self.board, self.worker = settings, scratch, board, worker
        self.in_use: tuple[Version, ...] = ()  # the live one, then any canary
        self._generation = int(board.generation[0])
        self.in_use, self._canary_share = self._load(read_plan(scratch))
        board.followed[worker] = self._generation

    @property
    def live(self) -> Version:
        return self.in_use[0]

    def choose(self, headers: dict[bytes, bytes], name: str | None) -> Version:
        if name is not None:
            return self.named(name)
        if not self._canary_share:
            return self.in_use[0]
        draw = random.random()
        if routing_key := headers.get(b"x-routing-key"):
            # The version is left out, so raising the share moves no key back.
            draw = int.from_bytes(hashlib.blake2b(routing_key, digest_size=6).digest()) / 2**48
        return self.in_use[draw < self._canary_share]

    def named(self, name: str) -> Version:
        for version in self.in_use:
            if version.name == name:
                return version
        raise NotFound(f"that version is not being served; {self.live.name} is")

    async def follow(self) -> None:
        """Keep up with the loader's plan."""
        load = paced(REST_SECONDS)(self._load)
        while True:
            await asyncio.sleep(0.1)
            if self._generation != (generation := int(self.board.generation[0])):
                try:
                    self.in_use, self._canary_share = await asyncio.to_thread(load, read_plan(self.scratch))
                    self._generation = self.board.followed[self.worker] = generation
                except Exception:
                    if generation == self.board.generation[0]:  # else its files were rightly deleted
                        log.exception("this worker could not load the new version, and will try again")
                        await asyncio.sleep(5)

    def _load(self, plan: Plan) -> tuple[tuple[Version, ...], float]:
        versions = []
        for staged in plan.in_use:
            unused = plan.known_fields.union(self.settings.ignore_field).difference(staged.fields)
            version = next((each for each in self.in_use if each.staged == staged), None)
            if version is None or version.unused != unused:
                version = Version(staged, version.model if version else self._open(staged), unused, self)
            versions.append(version)
        return tuple(versions), plan.canary_percent / 100 if plan.canary else 0

    def _open(self, staged: Staged) -> Model:
        required = self.settings.require_field
        model = Model(Path(staged.folder), staged.fields if "all" in required else required)
        model.warm()
        return model
