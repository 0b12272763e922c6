import pytest
from kernels.oracle import DTYPES, dtype_of


@pytest.fixture(params=DTYPES)
def dtype(request):
    return dtype_of(request.param)
