"""One real cluster for these tests: two worker processes on loopback."""

from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("distributed") else ["test_*.py"]


@pytest.fixture(scope="package")
def client():
    from cluster.local import local_client

    with local_client() as client:
        yield client


@pytest.fixture
def rt(client):
    from tensormap.distributed import DaskRuntime

    client.wait_for_workers(2, timeout=60)
    with DaskRuntime(client) as runtime:
        yield runtime


@pytest.fixture
def gate(rt, tmp_path):
    from cluster.local import Gate

    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture(autouse=True, scope="module")
def _workers_need_not_import_the_tests(request):
    import cloudpickle

    cloudpickle.register_pickle_by_value(request.module)
