"""What the loader tells the workers to serve. It travels in shared memory, so a full disk cannot stop it."""

import mmap

import msgspec

MOST_BYTES = 2**26  # of one lineup; pages cost nothing until they are written


class StagedVersion(msgspec.Struct, frozen=True):
    """A verified private copy of a version."""

    name: str
    folder: str
    files: frozenset[str]
    slot: int  # of its counters in shared memory
    fields: tuple[str, ...]


class Rollout(msgspec.Struct, frozen=True):
    """One model's versions in use."""

    live: StagedVersion
    canary: StagedVersion | None = None
    canary_percent: float = 0
    known_fields: frozenset[str] = frozenset()
    retired: tuple[StagedVersion, ...] = ()  # latest first; their counters are still reported
    is_behind: bool = False  # the folder names a version that could not be loaded
    is_withdrawn: bool = False  # and `live` has been rolled back

    @property
    def in_use(self) -> tuple[StagedVersion, ...]:
        return (self.live, self.canary) if self.canary else (self.live,)


class StagedCatalogue(msgspec.Struct, frozen=True):
    """A verified private copy of the catalogue, with what each version in use makes of it.

    Both dicts go by a version's `folder`, and each version is in one of them.
    """

    file: str
    rows: dict[str, str]  # the file of that version's rows
    refusals: dict[str, str]  # why that version cannot score it

    @property
    def files(self) -> list[str]:
        return [self.file, *self.rows.values()]


class Lineup(msgspec.Struct, frozen=True):
    """All that the server serves. Workers swap it as one, so no reply mixes two."""

    rollouts: dict[str, Rollout]  # by model
    catalogue: StagedCatalogue | None = None
    is_catalogue_behind: bool = False  # the folder's own could not be loaded


class SharedLineup:
    """The latest lineup. Its one writer uses two buffers in turn, so its death leaves a whole one."""

    def __init__(self) -> None:
        self._buffers = mmap.mmap(-1, MOST_BYTES), mmap.mmap(-1, MOST_BYTES)
        self._cells = memoryview(mmap.mmap(-1, 24)).cast("q")  # each buffer's length, then the generation

    @property
    def generation(self) -> int:
        """How many lineups there have been."""
        return self._cells[2]

    def write(self, lineup: Lineup) -> None:
        content = msgspec.msgpack.encode(lineup)
        side = (self.generation + 1) % 2
        self._buffers[side][: len(content)] = content
        self._cells[side] = len(content)
        self._cells[2] += 1

    def read(self) -> Lineup:
        while True:
            generation = self.generation
            content = self._buffers[generation % 2][: self._cells[generation % 2]]
            if generation == self.generation:
                return msgspec.msgpack.decode(content, type=Lineup)
