import pytest

from support.servers import serve


@pytest.fixture(scope="session")
def server(bundle):
    with serve(
        bundle.path, "--ignore-field", "trace", "--name", "ctr", "--read-timeout-seconds", 2
    ) as running:
        yield running
        assert running.metric("fwfm_requests_total", code="500") == 0
        assert '"level":"error"' not in running.log()
