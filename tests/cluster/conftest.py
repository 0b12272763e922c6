"""One real cluster for these tests: two worker processes on loopback."""

import warnings
from importlib.util import find_spec

import pytest
from polling import until

import tensormap as tm

collect_ignore_glob = [] if find_spec("distributed") else ["test_*.py"]


@pytest.fixture(scope="package")
def client():
    from cluster.local import local_client

    with local_client() as client:
        yield client


@pytest.fixture
def rt(client):
    from tensormap.distributed import DaskRuntime

    until(lambda: len(client.cluster.scheduler.running) == 2, 90)  # an earlier test may kill one
    with DaskRuntime(client) as runtime:
        yield runtime


@pytest.fixture
def gate(rt, tmp_path):
    from cluster.local import Gate

    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture(autouse=True)
def _a_right_program_gives_no_warning():
    with warnings.catch_warnings(action="error", category=tm.RaceWarning):
        yield


@pytest.fixture(autouse=True, scope="module")
def _workers_need_not_import_the_tests(request):
    import cloudpickle
    from cluster import tasks

    cloudpickle.register_pickle_by_value(tasks)
    cloudpickle.register_pickle_by_value(request.module)
