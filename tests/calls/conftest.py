import warnings

import numpy as np
import pytest

import tensormap as tm


@pytest.fixture(autouse=True)
def _no_warning_unless_expected():
    with warnings.catch_warnings():
        warnings.simplefilter("error", tm.RaceWarning)
        warnings.simplefilter("error", tm.PerformanceWarning)
        yield


@pytest.fixture
def serial_is_fine():
    warnings.simplefilter("ignore", tm.PerformanceWarning)


@pytest.fixture
def a():
    return np.zeros(4)
