"""Everything in public_surface.txt is a promise: add to it, but change and remove nothing.

The C symbols are pinned in capi/test_installed.py.
"""

import ast
import doctest
import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from systems import IMPORT

import tensormap as tm

NEEDS = {"tensormap": "numpy", "tensormap.torch": "torch", "tensormap.distributed": "distributed"}


@pytest.fixture(params=NEEDS)
def module(request):
    pytest.importorskip(NEEDS[request.param])
    return importlib.import_module(request.param)


def parameters(function):
    """Without `self` and annotations. A native function has them in its docstring."""
    try:
        signature = inspect.signature(function)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        text = f"f{inspect.Signature(bare)}"
    except (TypeError, ValueError):
        text = "f(*args, **kwargs)"
    if text.endswith("*args, **kwargs)") and "/" not in text:
        text = (function.__init__ if inspect.isclass(function) else function).__doc__.split("\n")[0]
    arguments = ast.parse(f"def {text}: pass").body[0].args
    for node in ast.walk(arguments):
        node.annotation = None
    return f"({ast.unparse(arguments).removeprefix('self').removeprefix(', ')})"


def members(kind):
    if not inspect.isclass(kind) or issubclass(kind, BaseException):
        return {}
    return {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}


def surface(module):
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.isclass(thing) and issubclass(thing, BaseException):
            yield f"{module.__name__} {name}: {thing.__base__.__name__}"
            continue
        made_by_us = thing in (tm.Future, tm.Graph)
        yield f"{module.__name__} {name}{'' if made_by_us else parameters(thing)}"
        for key, member in members(type(tm.capture()) if thing is tm.capture else thing).items():
            if thing is not tm.capture or not hasattr(tm.Graph, key):
                arguments = parameters(member) if callable(member) else ""
                yield f"{module.__name__} {name}.{key}{arguments}"


def test_the_surface_is_as_pinned(module):
    lines = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert list(surface(module)) == [line for line in lines if line.split()[0] == module.__name__]


def test_nothing_else_looks_public():
    public = {name for name, value in vars(tm).items() if not inspect.ismodule(value)}
    assert {name for name in public if not name.startswith("_")} == set(tm.__all__)
    entries = Path(tm.__file__).parent.iterdir()
    visible = {entry.name for entry in entries if not entry.name.startswith("_")}
    assert visible - {"include", "lib"} == {"distributed", "py.typed", "torch.py"}


@pytest.mark.usefixtures("undo_inherit")
def test_every_name_has_a_docstring_whose_example_runs(module):
    for name in module.__all__:
        thing = getattr(module, name)
        assert ">>>" in thing.__doc__, name
        for key, each in {name: thing, **members(thing)}.items():
            assert each.__doc__, key
            test = doctest.DocTestParser().get_doctest(
                each.__doc__, {"np": np, "tm": tm}, key, "", 0
            )
            assert not doctest.DocTestRunner(verbose=False).run(test, clear_globs=False).failed, key


def test_import_loads_no_extra_and_starts_no_thread():
    program = (
        f"{IMPORT}import numpy; threads = thread_count(); import tensormap; "
        "assert thread_count() == threads; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    extras = "torch ml_dtypes dask distributed zarr networkx rich threadpoolctl asyncio"
    assert not set(loaded) & set(extras.split())
