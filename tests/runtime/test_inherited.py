"""The per-thread settings of other libraries that a task takes over from its submitter."""

from contextlib import ExitStack, contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensormap as tm


def torch_settings(torch):
    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            return torch.cat([result, result]) if func is torch.arange else result

    class Widening(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            return result.double() if func is torch.ops.aten.zeros.default else result

    return {
        "bfloat16": lambda: torch.autocast("cpu"),
        "float16": lambda: torch.autocast("cpu", torch.float16, cache_enabled=False),
        "no autocast": lambda: torch.autocast("cpu", enabled=False),
        "inference": torch.inference_mode,
        "grad": torch.enable_grad,
        "no grad": torch.no_grad,
        "meta": lambda: torch.device("meta"),
        "function mode": Doubling,
        "dispatch mode": Widening,
    }


def look(torch):
    product = torch.ones(2, 2, device="cpu") @ torch.ones(2, 2, device="cpu")
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    return product.dtype, *modes, torch.ones(1).device, len(torch.arange(2)), torch.zeros(1).dtype


@settings(max_examples=60)
@given(st.data())
def test_a_task_sees_torch_as_the_plain_call_does(data):
    torch = pytest.importorskip("torch")
    managers = torch_settings(torch)
    names = data.draw(st.lists(st.sampled_from(list(managers)), max_size=4))
    with tm.Runtime(1) as rt:
        with ExitStack() as stack:
            for name in names:
                stack.enter_context(managers[name]())
            expected, inside = look(torch), rt.submit(look, torch)
        after = rt.submit(look, torch)
    assert (inside.result(), after.result()) == (expected, look(torch))


def test_autocast_and_grad_inside_inference_mode(rt):
    torch = pytest.importorskip("torch")
    with torch.autocast("cpu"):
        product = rt.submit(torch.mm, torch.ones(2, 2), torch.ones(2, 2))
    with torch.inference_mode(), torch.enable_grad():
        modes = rt.submit(look, torch)
    assert (product.result().dtype, modes.result()[1:3]) == (torch.bfloat16, (True, True))


def test_torchs_default_device_and_a_flop_counter(rt):
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    torch.set_default_device("meta")
    try:
        made = rt.submit(torch.ones, 1)
    finally:
        torch.set_default_device(None)
    with FlopCounterMode(display=False) as counter:
        rt.submit(torch.mm, torch.ones(3, 3), torch.ones(3, 3)).result()
    assert (made.result().device.type, counter.get_total_flops()) == ("meta", 54)


def test_scikit_learns_configuration_in_a_task_and_in_each_replay(rt):
    sklearn, seen = pytest.importorskip("sklearn"), []
    with sklearn.config_context(working_memory=7):
        inside = rt.submit(sklearn.get_config)
        with tm.capture() as g:
            g.submit(lambda: seen.append(sklearn.get_config()["working_memory"]))
    after = [rt.submit(sklearn.get_config) for _ in range(8)]
    g.run(rt)
    g.run(rt)
    assert (inside.result()["working_memory"], seen) == (7, [7, 7])
    assert [future.result() for future in after] == [sklearn.get_config()] * 8


def test_inherit(script):
    result = script("""
        import contextlib, threading
        local, log = threading.local(), []
        @contextlib.contextmanager
        def using(unit):
            local.unit = unit
            try:
                yield
            finally:
                local.unit = None
        unit = lambda: getattr(local, "unit", None)
        with tm.Runtime(1) as rt:
            rt.submit(int).result()
            capture = tm.inherit(lambda: log.append("capture") or (unit() and using(unit())))
            tm.inherit(capture)
            with using("km"):
                failed, seen = rt.submit(divmod, 1, 0), rt.submit(unit)
            print(repr(failed.exception()), seen.result(), rt.submit(unit).result(), len(log))
            with using("m"), tm.capture() as g:
                g.submit(lambda: print(unit()))
            with contextlib.suppress(ZeroDivisionError):
                rt.wait()
            g.run(rt)
            g.run(rt)
            tm.inherit(lambda: 3)
            rt.submit(print, "not run")
    """)
    first, *rest = result.stdout.splitlines()
    assert first.startswith("ZeroDivisionError")
    assert (first.split()[-3:], rest) == (["km", "None", "3"], ["m", "m"])
    assert result.stderr.endswith("<lambda> must return a context manager or None, not int\n")


@pytest.mark.parametrize("wrong", [3, contextmanager(lambda: (yield))()])
def test_inherit_refuses_what_is_no_function(wrong):
    with pytest.raises(TypeError, match="inherit: expected a function that returns a context"):
        tm.inherit(wrong)


def test_neither_library_is_imported(script):
    result = script("""
        tm.Runtime().submit(np.sum, np.ones(3)).result()
        print({"torch", "sklearn"} & set(sys.modules))
    """)
    assert result.stdout == "set()\n"
