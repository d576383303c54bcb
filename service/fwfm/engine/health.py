"""Whether the server should get traffic, and what is wrong with it."""

from dataclasses import dataclass

from fwfm.engine.shared import SharedServer

SILENT_SECONDS = 3


@dataclass(frozen=True)
class Health:
    """A replica that scores with a good version stays ready, since its peers may have the same problems."""

    status: str  # "ready", "draining" or "unready"
    problems: list[str]

    @property
    def is_ready(self) -> bool:
        return self.status == "ready"


def check_health(shared: SharedServer) -> Health:
    status, problems = "ready", []
    for name, model in shared.models.items():
        rollout = model.rollout.read()
        if rollout.is_withdrawn:
            status = "unready"
            problems.append(f"{name}: a rollback has not taken effect; the server's log says why")
        elif rollout.is_behind:
            problems.append(f"{name}: the version that should serve is not loaded; the server's log says why")
        if model.cannot_follow.any():
            status = "unready"
            problems.append(f"{name}: a worker could not change versions; the server's log says why")
    if shared.draining[0]:
        return Health("draining", problems)
    if shared.silence(shared.loader) > SILENT_SECONDS:
        problems.append("the loader is stuck, so versions do not change")
    if any(shared.silence(worker) > SILENT_SECONDS for worker in range(shared.workers)):
        problems.append("a worker is stuck")
    return Health(status, problems)
