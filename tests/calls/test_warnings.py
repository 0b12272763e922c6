"""What cannot be ordered, or is ordered at a needless cost, is said once for each line."""

import collections
import copy
import dataclasses
import re
import sys
import types

import numpy as np
import pytest
from calls.order import fill, gated, hold, total, warnings_of

import tensormap as tm

DT = 0


def here(offset=0):
    return __file__, sys._getframe(1).f_lineno + offset


def places(caught):
    return [(warning.filename, warning.lineno) for warning in caught]


def test_a_loop_variable_in_a_closure(a):
    def force(u):
        u += t

    with warnings_of(tm.RaceWarning) as caught, gated() as rt:
        fill(a, 0)
        for t in range(4):  # noqa: B007
            rt.submit(force, a)
        line = here(-1)
    assert places(caught) == [line]
    assert "force uses t," in str(caught[0].message)


def test_a_global_that_the_loop_changes(a):
    global DT
    with warnings_of(tm.RaceWarning) as caught, gated() as rt:
        fill(a, 0)
        for DT in range(4):
            rt.submit(lambda u: u.fill(DT), a)  # noqa: B023
    assert len(caught) == 1
    assert "DT" in str(caught[0].message)


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, collections.defaultdict])
def test_a_container_marked_in_is_what_it_was_at_submit(kind, a):
    params = kind(more=[0])
    with gated() as rt:
        fill(a, 0)
        for t in range(4):
            params["dt"] = params["more"][0] = t
            rt.submit(lambda u, p: np.add(u, p["dt"] + p["more"][0], out=u), a, tm.In(params))
    assert a.tolist() == [12] * 4


def test_a_container_marked_in_shows_what_an_earlier_task_did():
    params = {}
    with gated() as rt:
        rt.submit(lambda p: (hold(), p.update(dt=2)), tm.InOut(params))
        after = rt.submit(lambda p: p["dt"], tm.In(params))
    assert after.result() == 2


@dataclasses.dataclass(slots=True)
class Settings:
    dt: float = 0


CHANGES = {
    "dict": (lambda: {"dt": 0}, lambda p, t: p.update(dt=t)),
    "list": (list, list.append),
    "nested": (lambda: ({"inner": [0]},), lambda p, t: p[0]["inner"].append(t)),
    "attribute": (lambda: types.SimpleNamespace(dt=0), lambda p, t: setattr(p, "dt", t)),
    "new attribute": (types.SimpleNamespace, lambda p, t: setattr(p, f"a{t}", t)),
    "slot": (Settings, lambda p, t: setattr(p, "dt", t)),
    "user dict": (collections.UserDict, lambda p, t: p.update(dt=t)),
    "chain map": (collections.ChainMap, lambda p, t: p.update(dt=t)),
}


@pytest.mark.parametrize(("make", "change"), CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("as_closure", [False, True])
def test_a_change_before_the_task_starts(make, change, as_closure, a):
    params = make()
    with warnings_of(tm.RaceWarning) as caught, gated() as rt:
        fill(a, 0)
        for t in range(4):
            change(params, t)
            if as_closure:
                rt.submit(lambda u: copy.copy(params), a)
            else:
                rt.submit(lambda u, p: copy.copy(p), a, params)
    assert len(caught) == 1


def test_a_learning_rate_or_a_mode_that_the_loop_changes(a, serial_is_fine):
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(1, 1)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    with warnings_of(tm.RaceWarning) as caught, gated() as rt:
        fill(a, 0)
        rt.submit(lambda _, m: None, a, tm.In(model))
        rt.submit(lambda _, o: o.step(), a, optimiser)
        model.eval()
        optimiser.param_groups[0]["lr"] = 0.01
    assert len(caught) == 2


def test_a_change_after_a_wait_is_fine(a):
    settings, t = Settings(), 0
    with tm.Runtime(2) as rt:
        for t in range(4):
            settings.dt = t
            rt.submit(lambda u, s: np.add(u, s.dt + t, out=u), a, settings)  # noqa: B023
            rt.wait()
    assert a.tolist() == [12] * 4


@pytest.mark.parametrize(
    "use",
    [
        bool,
        lambda f: not f,
        lambda f: f == 0,
        lambda f: f != 0.0,
        lambda f: np.float64(1) == f,
        lambda f: f < 1e-6,
    ],
)
def test_a_future_in_place_of_its_result(use, a):
    with warnings_of(tm.RaceWarning) as caught, gated():
        for _ in range(3):
            use(total(a))
    assert [warning.filename for warning in caught] == [__file__]
    assert re.search(r"a future is .* tm\.result", str(caught[0].message))


def test_futures_can_be_compared_and_collected(a):
    with gated():
        first, second = total(a), total(a)
        assert first != second
        assert second in [first, second]
        assert first not in (None, second)
        assert len({first, second, first}) == 2


def test_one_convergence_loop_serves_inside_and_outside_a_block():
    halve = tm.task(lambda x: np.divide(x, 2, out=x))
    converged = tm.task(lambda x: x.max() < 1)

    def solve():
        x = np.full(4, 8.0)
        while not tm.result(converged(x)):
            halve(x)
        return x.tolist()

    with gated():
        assert solve() == [0.5] * 4
    assert solve() == [0.5] * 4


class Model:
    def __init__(self):
        self.weights = np.ones(2)

    def apply(self, x):
        hold()
        x += self.weights


def test_an_unmarked_array_in_an_object_is_named_with_the_remedy(a):
    model = Model()
    with warnings_of(tm.PerformanceWarning) as caught, gated() as rt:
        for part in np.zeros((8, 2)):
            rt.submit(model.apply, part)
        line = here(-1)
    assert places(caught) == [line]
    assert all(word in str(caught[0].message) for word in ("weights", "In", "touches"))


def test_an_array_that_closures_write_is_named_with_the_remedy():
    rows = np.zeros((8, 2))
    with warnings_of(tm.PerformanceWarning) as caught, gated() as rt:
        for i in range(8):
            rt.submit(lambda i: (hold(), rows[i].fill(1)), i)
    assert len(caught) == 1
    assert all(word in str(caught[0].message) for word in ("rows", "touches"))


def test_no_warning_when_the_order_is_needed_anyway_or_was_asked_for(a):
    first, second = Model(), Model()
    with gated() as rt:
        for _ in range(8):
            rt.submit(first.apply, a[:2])
    with gated() as rt:
        for part in np.zeros((8, 2)):
            rt.submit(Model.apply, tm.InOut(second), part)
