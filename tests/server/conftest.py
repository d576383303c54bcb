import pytest

from support.servers import serve, serve_app

OPTIONS = {"FWFM_IGNORE_FIELD": "trace", "FWFM_NAME": "ctr", "FWFM_READ_TIMEOUT_SECONDS": "2"}


def watched(starting):
    with starting as running:
        yield running
        assert running.metric("fwfm_requests_total", code="500") == 0
        assert '"level":"error"' not in running.log()


@pytest.fixture(scope="session")
def fwfm_serve(bundle):
    yield from watched(serve(bundle.path, env=OPTIONS))


@pytest.fixture(scope="session")
def create_app(bundle):
    yield from watched(serve_app(bundle.path, env=OPTIONS))


@pytest.fixture(scope="session", params=["fwfm_serve", "create_app"])
def server(request):
    """Each way in to the engine."""
    return request.getfixturevalue(request.param)
