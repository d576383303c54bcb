"""The whole server within one process of somebody else's: `fwfm.create_app`."""

import asyncio
import logging
import os
import threading
import weakref
from typing import Any

from fastapi import FastAPI

from fwfm.engine.engine import Engine
from fwfm.engine.loader import POLL_SECONDS, Loader
from fwfm.engine.registry import Registry
from fwfm.engine.shared import SharedServer
from fwfm.errors import FwfmError
from fwfm.http.app import build_app
from fwfm.protocols import CODECS, compile_all_kernels
from fwfm.settings import read_settings

log = logging.getLogger(__name__)

STOP_SECONDS = 5


def create_app(path: str | os.PathLike[str], **serve_options: Any) -> FastAPI:
    """A FastAPI application that serves a bundle or a model folder, and follows changes to it.

    `serve_options` are those of `fwfm serve`, with underscores, and `api_key`. The model is loaded on return,
    so the application needs no start-up event and can be mounted.
    """
    settings = read_settings(serve_options | {"path": path})
    if settings.ssl_certfile:
        raise FwfmError("TLS belongs to the server that runs this application; give it the certificates")
    compile_all_kernels()
    shared = SharedServer(1, settings.paths)
    loader = Loader(settings, shared)
    registry = Registry(settings, CODECS, shared, worker=0)
    shared.beat(registry.worker)
    local = threading.local()

    def current_engine() -> Engine:
        # An engine belongs to one event loop, and TestClient may start one for each request.
        loop = asyncio.get_running_loop()
        if getattr(local, "loop", None) is not loop:
            local.loop = loop
            local.engine = Engine(registry, loop.call_soon)
        engine: Engine = local.engine
        return engine

    app = build_app(registry, current_engine)
    follower = Follower(loader, registry)
    follower.start()
    weakref.finalize(app, follower.stop)
    return app


class Follower(threading.Thread):
    """Does what the loader's process and a worker's thread do in `fwfm serve`."""

    def __init__(self, loader: Loader, registry: Registry) -> None:
        super().__init__(name="fwfm-follower", daemon=True)
        self._loader = loader
        self._registry = registry
        self._stopping = threading.Event()

    def run(self) -> None:
        while not self._stopping.wait(POLL_SECONDS):
            try:
                self._loader.poll()
                self._registry.follow()
            except Exception:  # nothing would replace this thread
                log.exception("following the served path failed")
            self._registry.shared.beat(self._registry.worker)
        self._loader.close()

    def stop(self) -> None:
        self._stopping.set()
        if threading.current_thread() is not self:  # the collector may run in any thread
            self.join(STOP_SECONDS)
