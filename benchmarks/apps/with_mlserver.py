"""MLServer with a custom endpoint, which takes the same bodies as the other servers."""

import asyncio
import sys

import mlserver
import orjson
import uvloop
from fastapi import Request, Response
from mlserver.handlers import custom_handler

from benchmarks.apps.textbook import Textbook


class Runtime(mlserver.MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        self.model = Textbook(sys.argv[1])
        return True

    @custom_handler(rest_path="/predict")  # type: ignore[untyped-decorator]
    async def score(self, request: Request) -> Response:
        (scores,) = self.model.predict([await request.json()])
        reply = orjson.dumps({"predictions": scores}, option=orjson.OPT_SERIALIZE_NUMPY)
        return Response(reply, media_type="application/json")


async def main() -> None:
    settings = mlserver.Settings(
        host="127.0.0.1",
        http_port=int(sys.argv[2]),
        grpc_port=0,
        metrics_port=0,
        debug=False,  # no access log
        parallel_workers=0,  # on one core, an inference pool only adds copying
        gzip_enabled=False,
    )
    await mlserver.MLServer(settings).start([mlserver.ModelSettings(name="fwfm", implementation=Runtime)])


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(main())
