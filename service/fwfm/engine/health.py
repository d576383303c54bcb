"""Whether the server should get traffic, and what is wrong with it."""

from dataclasses import dataclass

from fwfm.engine.shared import SharedServer

SILENT_SECONDS = 3
SEE_LOG = "the server's log says why"


@dataclass(frozen=True)
class Health:
    """A replica that scores with a good version stays ready, since its peers may have the same problems."""

    status: str  # "ready", "draining" or "unready"
    problems: list[str]

    @property
    def is_ready(self) -> bool:
        return self.status == "ready"


def check_health(shared: SharedServer) -> Health:
    status = "ready"
    problems = []
    lineup = shared.lineup.read()
    for name, rollout in lineup.rollouts.items():
        if rollout.is_withdrawn:
            status = "unready"
            problems.append(f"{name}: a rollback has not taken effect; {SEE_LOG}")
        elif rollout.is_behind:
            problems.append(f"{name}: the version that should serve is not loaded; {SEE_LOG}")
    if shared.cannot_follow.any():
        status = "unready"
        problems.append(f"a worker could not change versions; {SEE_LOG}")
    if lineup.is_catalogue_behind:
        problems.append(f"the catalogue that should serve is not loaded; {SEE_LOG}")
    if lineup.catalogue and lineup.catalogue.refusals:
        problems.append(f"a version in use cannot score the catalogue; {SEE_LOG}")
    if shared.draining[0]:
        return Health("draining", problems)
    if shared.silence(shared.loader) > SILENT_SECONDS:
        problems.append("the loader is stuck, so versions do not change")
    if any(shared.silence(worker) > SILENT_SECONDS for worker in range(shared.workers)):
        problems.append("a worker is stuck")
    return Health(status, problems)
