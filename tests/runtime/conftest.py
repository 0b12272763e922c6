import threading

import pytest

import tensormap as tm


@pytest.fixture
def rt():
    with tm.Runtime(4) as runtime:
        yield runtime


@pytest.fixture
def hold(rt):
    """A task function that returns once `hold.release()` is called, or the test is over."""
    released = threading.Event()

    def wait(*args, **kwargs):
        assert released.wait(30)

    wait.release = released.set
    yield wait
    released.set()
