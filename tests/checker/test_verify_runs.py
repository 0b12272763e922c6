"""The two runs of `--verify`, in this process, on random programs that are right or read early."""

from functools import partial

import numpy as np
import pytest
from runtime.programs import check_program, random_program

import tensormap as tm
from tensormap._api import observing
from tensormap._verify.compare import differences
from tensormap._verify.log import LogWriter, read_log
from tensormap._verify.timing import Pace, Timing
from tensormap._verify.tracing import Tracer


@pytest.fixture
def run(tmp_path):
    def run(program, late, **options):
        with LogWriter(tmp_path / "log") as log:
            pace = Pace(log.note, late_tasks=10**6 if late else 0, patience=60)
            makers = [partial(Tracer, log), partial(Timing, pace)]
            with observing(False, False, makers), tm.Runtime(2, **options) as rt:
                program(rt)
        return read_log(tmp_path / "log")[0]

    return run


@pytest.mark.parametrize("window", [3, 16384])
@pytest.mark.parametrize("seed", range(3))
def test_a_right_program_gives_its_result_and_no_difference(seed, window, run):
    program = partial(check_program, random_program(seed, 40))
    in_order, late = run(program, False), run(program, True, window=window)
    assert len(in_order) == 40
    assert list(differences(in_order, late)) == []


def test_the_late_run_starts_only_what_a_wait_needs_newest_first(run):
    a, started = np.zeros(4), []
    note = tm.task(lambda name, x: started.append(name), touches=lambda name, x: [])

    def program(rt):
        for name, view in ("a", a[:1]), ("b", a[1:2]), ("c", a[2:]), ("d", a[:2]):
            last = rt.submit(note, name, view)
        rt.submit(note, "e", tm.In(a[2:]))
        rt.submit(note, "f", tm.Reduce(a[:1]))
        rt.submit(note, "g", tm.Reduce(a[:1]))
        assert started == []
        last.result()
        assert "".join(started) == "bad"
        rt.wait(tm.In(a[2:]))
        assert "".join(started) == "badc"

    run(program, True)
    assert "".join(started) == "badcgfe"
