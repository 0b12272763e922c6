"""DOT, SVG and the trace, each read back by a parser that is not ours."""

import json
import shutil
import subprocess
from itertools import combinations
from xml.etree import ElementTree

import pytest
from graph.records import HOSTILE_NAMES, failed_run, graph, reads, stencil, task, updates, writes

import tensormap as tm

A = tm.LogicalTensor((8,))
SVG = "{http://www.w3.org/2000/svg}"


def trace_of(g, tmp_path):
    g.save_trace(tmp_path / "trace.json")
    return json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def arrows_of(events):
    """Each arrow as the tasks around its two ends, which is how a viewer binds it."""
    ends = {}
    for event in events:
        if event["ph"] in "sf":
            [around] = [
                x["args"]["task"]
                for x in events
                if x["ph"] == "X" and x["tid"] == event["tid"]
                if x["ts"] <= event["ts"] <= x["ts"] + x["dur"]
            ]
            ends.setdefault(event["id"], {})[event["ph"]] = around
    return [(arrow["s"], arrow["f"]) for arrow in ends.values()]


def nodes_of(g):
    return ElementTree.fromstring(g._repr_svg_()).findall(f"{SVG}g[@class='node']")


def test_trace_has_a_lane_per_worker_and_an_arrow_per_edge(tmp_path):
    g = graph(
        task(writes(A), name="first", on=(0, 10.0, 10.5), submitted=10.0),
        task(reads(A), on=(2, 10.5, 10.75), submitted=10.0),
        task(updates(A), on=(0, 10.75, 11.0), submitted=10.0, status="failed"),
        task(reads(A), status="skipped"),
        workers=3,
    )
    events = trace_of(g, tmp_path)
    lanes = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert list(lanes.values()) == ["worker 0", "worker 1", "worker 2"]
    assert [(lanes[e["tid"]], e["ts"], e["dur"]) for e in events if e["ph"] == "X"] == [
        ("worker 0", 0, 500_000),
        ("worker 2", 500_000, 250_000),
        ("worker 0", 750_000, 250_000),
    ]
    assert arrows_of(events) == [edge for edge in g.edges if 3 not in edge]


def test_trace_of_a_graph_that_never_ran_keeps_its_order(tmp_path):
    g = graph(*stencil(tiles=40, sweeps=2))
    events = trace_of(g, tmp_path)
    slices = [event for event in events if event["ph"] == "X"]
    assert arrows_of(events) == g.edges
    assert all(slices[a]["ts"] + slices[a]["dur"] <= slices[b]["ts"] for a, b in g.edges)


def test_an_empty_graph_is_valid_in_every_format(tmp_path):
    assert [event["ph"] for event in trace_of(tm.Graph(), tmp_path)] == ["M"]
    assert nodes_of(tm.Graph()) == []
    assert tm.Graph().to_dot().endswith("}\n")


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_names_stay_text_in_json_and_svg(name, tmp_path):
    g = graph(task(name=name))
    assert trace_of(g, tmp_path)[-1]["name"] == name
    assert nodes_of(g)[0].findtext(f"{SVG}title") == f"{name}: task 0"


def test_what_xml_cannot_hold_is_spelt_out():
    [node] = nodes_of(graph(task(name="a\0b\udc80")))
    assert node.findtext(f"{SVG}text") == "0 a\\x00b\\udc80"


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize("reduced", [False, True])
def test_graphviz_draws_the_names_and_the_edges(reduced):
    g = graph(*(task(name=name, futures=tuple(range(i))) for i, name in enumerate(HOSTILE_NAMES)))
    dot = g.to_dot(reduced=reduced).encode()
    drawn = ElementTree.fromstring(subprocess.check_output(["dot", "-Tsvg"], input=dot))
    labels = [
        "\n".join(text.text for text in node.iter(f"{SVG}text"))
        for node in drawn.iterfind(f".//{SVG}g[@class='node']")
    ]
    assert labels == [f"{i}: {name}" for i, name in enumerate(HOSTILE_NAMES)]
    assert len(drawn.findall(f".//{SVG}g[@class='edge']")) == (3 if reduced else 6)


def test_the_picture_runs_left_to_right_and_no_nodes_collide():
    g = graph(*stencil(tiles=9, sweeps=5), task(futures=(0,)), task(futures=(44, 45)))
    boxes = [
        [float(node.find(f"{SVG}rect").get(key)) for key in ("x", "y", "width", "height")]
        for node in nodes_of(g)
    ]
    assert len(boxes) == len(g)
    assert all(boxes[a][0] + boxes[a][2] < boxes[b][0] for a, b in g.edges)
    for (x0, y0, width, height), (x1, y1, _, _) in combinations(boxes, 2):
        assert abs(x0 - x1) >= width or abs(y0 - y1) >= height


def test_a_large_graph_is_drawn_as_groups_that_count_every_task():
    nodes = nodes_of(graph(*stencil(tiles=50, sweeps=60)))
    assert len(nodes) <= 10
    assert sum(int(node.findall(f"{SVG}text")[1].text.replace(",", "")) for node in nodes) == 3000


def test_every_format_marks_a_failure(tmp_path):
    g = failed_run(HOSTILE_NAMES[0], skipped=1)
    assert [node.findtext(f"{SVG}text") for node in nodes_of(g)[2:]] == [
        "2 factor (failed)",
        "3 solve (skipped)",
    ]
    assert '"2: factor (failed)"' in g.to_dot()
    assert '"3: solve (skipped)"' in g.to_dot()
    assert trace_of(g, tmp_path)[-1]["args"]["error"] == f"ValueError: {HOSTILE_NAMES[0]}"
