"""A graph's edges, paths and reasons, against sets of bytes and a brute-force closure."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from graph.records import argument, graph, reads, reduces, stencil, task, updates, writes
from hypothesis import given, settings
from hypothesis import strategies as st

import tensormap as tm
from tensormap._graph import paths

NUMBERS = np.arange(36).reshape(6, 6)  # an element's value is its position
SLICES = st.builds(slice, st.integers(0, 5), st.integers(0, 6), st.sampled_from([1, 1, 2, -1]))
ACCESSES = st.tuples(st.sampled_from(["In", "In", "Out", "InOut"]), SLICES, SLICES)
PROGRAMS = st.lists(st.lists(ACCESSES, max_size=3), max_size=10)
# Few views, so that groups of reducers and of readers come back.
FEW_SLICES = st.sampled_from([slice(None), slice(0, 3), slice(2, 6), slice(4, 6)])
MODES = st.sampled_from(["In", "In", "Reduce", "Reduce", "Reduce", "Out", "InOut"])
REDUCING = st.lists(
    st.lists(st.tuples(MODES, FEW_SLICES, st.just(slice(None))), min_size=1, max_size=2),
    min_size=3,
    max_size=14,
)


def build(program, **settings):
    tasks = [
        task(*(argument(mode, NUMBERS[r, c], str(k)) for k, (mode, r, c) in enumerate(accesses)))
        for accesses in program
    ]
    return graph(*tasks, **settings)


def conflicting(program):
    return {
        (i, j)
        for i, j in combinations(range(len(program)), 2)
        for mode_a, *a in program[i]
        for mode_b, *b in program[j]
        if {mode_a, mode_b} not in ({"In"}, {"Reduce"}) and np.isin(NUMBERS[*a], NUMBERS[*b]).any()
    }


def closure(edges):
    reached = set(edges)
    while more := {(a, d) for a, b in reached for c, d in edges if b == c} - reached:
        reached |= more
    return reached


@settings(max_examples=400)
@given(PROGRAMS | REDUCING)
def test_edges_are_real_and_order_every_conflict(program):
    g, truth = build(program), conflicting(program)
    assert len(g) == len(program)
    assert set(g.edges) <= truth <= closure(g.edges)


@given(PROGRAMS | REDUCING)
def test_why_agrees_with_the_bytes(program):
    g, truth = build(program), conflicting(program)
    ordered = closure(truth)
    for i, j in combinations(range(len(program)), 2):
        reason = g.why(i, j)
        assert reason == g.why(j, i)
        assert bool(reason) == ((i, j) in ordered)
        assert (reason.kind == "conflict") == ((i, j) in truth)
        if reason.kind == "conflict":
            a, b = (program[t][int(k)] for t, k in zip((i, j), reason.arguments, strict=True))
            assert NUMBERS[*a[1:]][reason.elements[0]] == NUMBERS[*b[1:]][reason.elements[1]]
            assert reason.shared == np.isin(NUMBERS[*a[1:]], NUMBERS[*b[1:]]).sum()
        if reason.kind == "path":
            assert (reason.path[0], reason.path[-1]) == (i, j)
            assert set(pairwise(reason.path)) <= truth


@given(PROGRAMS, st.sampled_from(["bbox", "hbb", "gcd", "exact"]))
def test_compare_methods_counts_the_edges_that_share_nothing(program, method):
    cost, under_method = build(program).compare_methods()[method], build(program, method=method)
    assert cost.edges == len(under_method.edges)
    assert cost.false_edges == len(set(under_method.edges) - conflicting(program))
    assert cost.critical_path == len(under_method.critical_path())


@st.composite
def dags(draw):
    size = draw(st.integers(1, 14))
    return [sorted(draw(st.sets(st.integers(0, j - 1)))) if j else [] for j in range(size)]


@given(dags(), st.sampled_from([1, 3, 64]))
def test_reduction_keeps_exactly_the_edges_without_a_detour(before, block):
    g = graph(*(task(futures=tuple(others)) for others in before))
    ordered = closure(g.edges)
    detours = {(a, d) for a, b in ordered for c, d in ordered if b == c}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "_BLOCK", block)
        assert g.transitive_reduction() == [edge for edge in g.edges if edge not in detours]


@given(dags(), st.lists(st.integers(1, 9), min_size=14, max_size=14))
def test_critical_path_is_the_longest_of_all_paths(before, seconds):
    def paths_to(j):
        return [[j]] + [[*path, j] for i in before[j] for path in paths_to(i)]

    every_path = [path for j in range(len(before)) for path in paths_to(j)]
    longest = max(sum(seconds[i] for i in path) for path in every_path)
    g = graph(*(task(futures=tuple(b), on=(0, 1, 1 + seconds[j])) for j, b in enumerate(before)))
    assert g.critical_path() in every_path
    assert sum(seconds[i] for i in g.critical_path()) == longest
    assert g.parallelism() == pytest.approx(sum(seconds[: len(before)]) / longest)
    assert len(g.critical_path(timed=False)) == max(map(len, every_path))
    assert g.parallelism(timed=False) == len(before) / max(map(len, every_path))


def test_why_names_the_hazard_the_arguments_an_element_and_both_lines():
    a = tm.LogicalTensor((10, 10))
    g = graph(
        task(writes(a[:5, 3:4]), name="fill", line=7),
        task(updates(a[4:, 2:], marked=False), name="blur", line=9),
    )
    assert str(g.why(0, 1)) == (
        "Task 1 (blur) follows task 0 (fill): read after write.\n"
        "  task 0 writes dst (Out) at program.py:7\n"
        "  task 1 updates x (unmarked, so InOut) at program.py:9\n"
        "  dst[4, 0] is x[0, 1]"
    )


@pytest.mark.parametrize(
    ("first", "second", "hazard"),
    [
        (writes, reads, "read after write"),
        (reads, writes, "write after read"),
        (reads, updates, "write after read"),
        (updates, writes, "write after write"),
        (reduces, reads, "read after write"),
        (reads, reduces, "write after read"),
        (reduces, writes, "write after write"),
    ],
)
def test_hazards(first, second, hazard):
    region = tm.Region(7, 0, 16)
    reason = graph(task(first(region)), task(second(region))).why(0, 1)
    assert reason.hazard == hazard
    assert "byte 0 of" in str(reason)


def test_reducers_run_together_and_a_reader_follows_them_all():
    total = tm.LogicalTensor((4,))
    g = graph(task(writes(total)), *[task(reduces(total))] * 3, task(reads(total[1:])))
    assert g.transitive_reduction() == [(0, 1), (0, 2), (0, 3), (1, 4), (2, 4), (3, 4)]
    assert g.why(1, 2).kind == "independent"
    assert "Both reduce into total" in str(g.why(1, 2))
    assert "task 1 reduces into total (Reduce)" in str(g.why(1, 4))


@pytest.mark.parametrize("between", [reads, updates])
def test_rounds_of_reductions_have_edges_to_their_neighbours_only(between):
    total = tm.LogicalTensor((4,))
    one_round = [*[task(reduces(total))] * 5, task(between(total[1:]))]
    g = graph(*one_round * 200, task(reads(total)))
    assert len(g.edges) <= 200 * 5 * 4
    assert len(g.critical_path()) >= 400


def test_why_says_how_an_array_was_reached():
    a = tm.LogicalTensor((4,))
    first = task(updates(a, "self.u", marked=False, reached="object"))
    text = str(graph(first, task(reads(a, "table", reached="global"))).why(0, 1))
    assert "updates self.u (in an object; unmarked, so InOut)" in text
    assert "reads table (a global; In)" in text
    assert text.endswith("self.u[0] is table[0], one of 4 shared elements")


@pytest.mark.parametrize(
    ("code", "line", "quoted"),
    [
        (
            "if x:\n  copy(\n    a,  # )\n    ')',\n  )\n  more()\n",
            2,
            "copy(\n  a,  # )\n  ')',\n)",
        ),
        ("all = [\n  f(a[0])\n  for a in b\n]\n", 2, "f(a[0])"),
        ("g(\n).submit(f,\n  a)\nmore()\n", 2, ").submit(f,\n  a)"),
        ("v[:] = a + \\\n  b\nmore()\n", 1, "v[:] = a + \\\n  b"),
        ("if done(a,\n  b):\n  more()\n", 1, "if done(a,\n  b):"),
        ("f(\n" + "a,\n" * 99 + ")\n", 1, "f(\n" + "a,\n" * 29 + "…"),
        ("it's no Python\nmore()\n", 1, "it's no Python"),
        ("f()\n", 7, ""),
    ],
)
def test_why_quotes_the_whole_call(code, line, quoted, tmp_path):
    (tmp_path / "program.py").write_text(code)
    first = task(line=line)._replace(file=str(tmp_path / "program.py"))
    lines = str(graph(first, task(futures=(0,))).why(0, 1)).splitlines()
    assert "\n".join(text[6:] for text in lines[2:-1]) == quoted


def test_why_follows_futures_and_shortens_a_long_path():
    g = graph(task(), *(task(futures=(i,), line=i) for i in range(99)))
    assert g.why(0, 1).kind == "future"
    assert g.why(0, -1).path == tuple(range(100))
    assert "and 86 more" in str(g.why(0, -1))
    assert len(str(g.why(0, -1)).splitlines()) == 16


def test_why_owns_up_to_a_false_edge():
    a = tm.LogicalTensor((10, 10))
    tasks = [task(writes(a[:, :5])), task(writes(a[:, 5:]))]
    assert "independent" in str(graph(*tasks).why(0, 1))
    assert 'no byte: method "bbox"' in str(graph(*tasks, method="bbox").why(0, 1))
    assert str(graph(*tasks).compare_methods()).splitlines()[1].split()[:4] == ["bbox", *"112"]


def test_why_finds_the_one_conflict_among_many_arguments():
    a = tm.LogicalTensor((100,))
    first = [(writes if i == 42 else reads)(a[i], f"a{i}") for i in range(100)]
    second = [reads(a[i : i + 2], f"b{i}") for i in range(0, 100, 2)]
    assert graph(task(*first), task(*second)).why(0, 1).arguments == ("a42", "b42")


def test_why_refuses_bad_indices():
    g = graph(task(), task())
    with pytest.raises(IndexError, match="no task 2 in a graph of 2"):
        g.why(0, 2)
    with pytest.raises(ValueError, match="two different tasks"):
        g.why(1, -1)
    with pytest.raises(TypeError, match="submission index, not by a str"):
        g.why("f", 1)


def test_memory_that_was_freed_and_came_back_makes_no_edge():
    memory = np.zeros(8)
    g = graph(
        task(writes(memory, allocation=1)),
        task(writes(memory[:4], allocation=2)),
        task(reads(memory, allocation=2)),
        task(reads(memory[:4])),  # unknown, so it may be either
    )
    assert {(1, 2), (1, 3)} <= set(g.edges) <= {(1, 2), (1, 3), (0, 3)}
    assert g.why(0, 2).kind == "independent"


def test_a_long_stencil_has_a_bounded_number_of_edges_a_task():
    g = graph(*stencil(tiles=5, sweeps=200))
    assert len(g.edges) <= 5 * len(g)
    assert len(g.critical_path()) == 200


def test_an_empty_graph_answers_everything():
    g = tm.Graph()
    assert (len(g), g.edges, g.transitive_reduction(), g.critical_path()) == (0, [], [], [])
    assert g.parallelism() == g.parallelism(timed=False) == 0
    assert g.compare_methods()["bbox"] == (0, 0, 0, 0)
    assert g.summary() == "No task was recorded."


def test_to_networkx():
    networkx = pytest.importorskip("networkx")
    g = graph(*stencil(tiles=3, sweeps=4))
    converted = g.to_networkx()
    assert converted.nodes[11]["name"] == "f"
    assert set(converted.edges) == set(g.edges)
    assert set(networkx.transitive_reduction(converted).edges) == set(g.transitive_reduction())
