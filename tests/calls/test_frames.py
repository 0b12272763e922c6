"""pandas: a frame's columns, and what the program takes from a frame that has a writer."""

import copy
import pickle

import numpy as np
import pytest
from calls.order import fill, gated, hold, meet, open_gate, total, warnings_of

import tensormap as tm


@pytest.fixture
def df():
    pd = pytest.importorskip("pandas")
    return pd.DataFrame({"a": np.zeros(4), "b": np.zeros(4), "name": list("wxyz")})


def in_place(df):
    hold()
    df.loc[:, "a"] += 1


def replace(df):
    hold()
    df["a"] = df["a"] + 1


def reshape(df):
    hold()
    df.insert(0, "first", 5.0)
    df["a"] += 1
    del df["b"]


writers = pytest.mark.parametrize("write", [in_place, replace, reshape])


@writers
def test_a_column_follows_the_writers_of_its_frame(write, df):
    with gated() as rt:
        rt.submit(write, tm.InOut(df))
        first = total(df["a"])
        rt.submit(replace, tm.InOut(df))
        second = total(df.a)
        whole = rt.submit(lambda frame: frame["a"].sum(), tm.In(df))
    assert [future.result() for future in (first, second, whole)] == [4, 8, 8]


def test_a_column_keeps_what_its_frame_held_when_it_was_taken(df):
    before, other = df["a"], df.copy(deep=False)
    with gated() as rt:
        rt.submit(replace, tm.InOut(df))
        between = df["a"]
        sums = [total(before), total(other["a"]), total(between)]
        rt.submit(replace, tm.InOut(df))
        sums += [total(before), total(between)]
    assert [future.result() for future in sums] == [0, 0, 4, 0, 4]


def test_a_column_that_a_closure_holds(df):
    with gated() as rt:
        rt.submit(replace, tm.InOut(df))
        column = df["a"]
        after = rt.submit(lambda: column.sum())
    assert after.result() == 4


def test_a_column_after_waiting_for_another_task(df):
    with gated() as rt:
        rt.submit(replace, tm.InOut(df))
        column = df["a"]
        rt.submit(int).result()
        after = total(column)
    assert after.result() == 4


def test_a_column_that_the_program_replaces_after_a_wait_stays_as_it_is(df):
    with tm.Runtime(2) as rt:
        rt.submit(len, tm.InOut(df))
        rt.wait()
        old = df["a"]
        df["a"] = 5.0
        assert total(old).result() == 0


def test_rows_that_pandas_leaves_behind_are_warned_of(df):
    with warnings_of(tm.RaceWarning) as caught, gated() as rt:
        rt.submit(replace, tm.InOut(df))
        for _ in range(3):
            rt.submit(len, tm.In(df.iloc[:2]))
    assert [(w.filename, "DataFrame" in str(w.message)) for w in caught] == [(__file__, True)]


def test_parts_of_a_frame_that_is_only_read_run_at_once(df):
    with gated() as rt:
        rt.submit(len, df)
        for part in df.iloc[:2], df.iloc[2:]:
            rt.submit(lambda _: meet(), tm.In(part))


@pytest.mark.parametrize("dtype", ["float64", "Float64", "category", "string", "datetime64[s]"])
def test_a_series_of_any_type_orders_its_tasks(dtype):
    pd = pytest.importorskip("pandas")
    series = pd.Series([1, 2]).astype(dtype)

    def overwrite(s):
        hold()
        s.iloc[0] = s.iloc[1]

    with gated() as rt:
        rt.submit(overwrite, series)
        after = rt.submit(lambda s: s.nunique(), series)
    assert after.result() == 1


def test_pandas_over_an_array(a):
    pd = pytest.importorskip("pandas")
    with gated() as rt:
        fill(a, 1)
        wrapped = pd.Series(a, copy=False), pd.DataFrame(a[:, None], copy=False)
        sums = [rt.submit(lambda x: x.to_numpy().sum(), tm.In(x)) for x in wrapped]
    assert [future.result() for future in sums] == [4, 4]


@writers
@pytest.mark.parametrize("take", [lambda df: df["a"], lambda df: df.loc[:, "a"]])
def test_a_column_after_a_wait_that_its_writer_happened_to_finish_in(write, take, df, a):
    with gated() as rt:
        rt.submit(lambda frame, _: write(frame), tm.InOut(df), a)
        column = take(df)
        open_gate(rt)
        total(a).result()
        assert total(column).result() == column.sum() == 4


def test_a_column_that_is_taken_between_two_writers_and_passed_after_both(df):
    with gated() as rt:
        rt.submit(replace, tm.InOut(df))
        between = df["a"]
        rt.submit(replace, tm.InOut(df))
        after = total(between)
    assert after.result() == 4


def test_a_column_that_a_task_returns_is_not_taken_again(df):
    with gated() as rt:
        old = rt.submit(lambda frame: (hold(), frame["a"])[1], df)
        rt.submit(replace, df)
        open_gate(rt)
        after = total(old.result())
    assert (after.result(), old.result().sum()) == (0, 0)


def test_a_column_that_the_program_has_changed_keeps_that_change(df):
    with gated() as rt:
        rt.submit(lambda frame: hold(), df)
        column = df["a"]
        column += 5
        after = total(column)
    assert (after.result(), column.sum()) == (20, 20)


def test_a_captured_column_is_taken_again_in_each_replay(df):
    with tm.capture() as g:
        g.submit(lambda frame: frame.__setitem__("a", frame["a"] + 1), tm.InOut(df))
        after = total(df["a"])
    with tm.Runtime(2) as rt:
        assert [(g.run(rt), after.result())[1] for _ in range(3)] == [4, 8, 12]


VIEWS = {
    "to_numpy": lambda df: df["a"].to_numpy(),
    "values": lambda df: df.a.values[:2],
    "asarray": lambda df: np.asarray(df["a"]),
    "a slice of a column": lambda df: df["a"].iloc[:2],
    "rows": lambda df: df.iloc[:2],
    "the array of some rows": lambda df: df.iloc[:2]["a"].to_numpy(),
}
views = pytest.mark.parametrize("take", VIEWS.values(), ids=VIEWS)


@pytest.fixture
def copy_on_write(df):
    if hasattr(df, "_item_cache"):
        pytest.skip("before pandas 3, a column's array is not told from any other")


@views
@pytest.mark.parametrize("waits", [False, True])
def test_a_view_that_its_frame_leaves_behind_is_warned_of(take, waits, df, copy_on_write):
    with warnings_of(tm.RaceWarning) as caught, gated() as rt:
        rt.submit(replace, tm.InOut(df))
        view = take(df)
        if waits:
            open_gate(rt)
            rt.wait()
        for _ in range(3):
            rt.submit(len, tm.In(view))
    assert [(w.filename, "DataFrame" in str(w.message)) for w in caught] == [(__file__, True)]


@views
def test_a_view_from_before_the_writer_or_after_the_wait_is_right(take, df, copy_on_write):
    before = take(df)
    with gated() as rt:
        rt.submit(replace, tm.InOut(df))
        rt.submit(len, tm.In(before))
        open_gate(rt)
        rt.wait(df)
        rt.submit(len, tm.In(take(df)))


def test_the_array_of_a_column_that_the_writer_leaves_alone_is_right(df):
    with gated() as rt:
        rt.submit(in_place, tm.InOut(df))
        held = df["a"]  # so that pandas copies the block
        after = total(df["b"].to_numpy())
    assert (after.result(), held.sum()) == (0, 4)


def test_a_frame_with_a_writer_can_be_copied_and_is_as_before_after_the_wait(df):
    with gated() as rt:
        rt.submit(lambda frame: hold(), df)
        copies = pickle.loads(pickle.dumps(df)), copy.copy(df), pickle.loads(pickle.dumps(df["a"]))
    assert not any(callable(value) for each in (df, *copies) for value in vars(each).values())
    assert copies[2].equals(df["a"])


def test_tasks_that_change_their_own_selections_of_a_frame_run_at_once(df, copy_on_write):
    numbers = df[["a", "b"]]

    def score(i):
        meet()
        chosen = numbers[numbers.a < i]
        chosen["c"] = 1

    with gated() as rt:
        for i in range(2):
            rt.submit(score, i)
