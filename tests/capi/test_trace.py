"""The C runtime's trace."""

import json
from collections import Counter

from capi.building import ROOT, attempt, compile_c, run

PROGRAM = r"""
#include <stdio.h>
#include <tensormap/tensormap.h>

static tm_outcome fail(void* argument, const tm_turn* turn) {
  return argument || turn ? TM_FAILED : TM_DONE;
}

int main(int argc, char** argv) {
  const tm_runtime_config config = {.struct_size = sizeof config, .trace = true};
  const tm_view view = tm_bytes(&argc, sizeof argc);
  const tm_task task = {.struct_size = sizeof task, .name = "\"}]\\\n\t\xc3\xa9",
                        .function = fail, .writes = &view, .write_count = 1};
  tm_runtime* runtime;
  tm_graph* graph;
  if (tm_runtime_create_with(&config, &runtime) || tm_runtime_begin_capture(runtime) ||
      tm_runtime_submit_task(runtime, &task, NULL) ||
      tm_runtime_submit_task(runtime, &task, NULL) || tm_runtime_end_capture(runtime, &graph) ||
      tm_runtime_replay(runtime, graph) != TM_TASK_FAILED ||
      tm_runtime_replay(runtime, graph) != TM_TASK_FAILED) return 99;
  const tm_status status = tm_runtime_save_trace(runtime, argv[1]);
  if (status) puts(tm_last_error());
  return status;
}
"""


def events(path, phase):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == phase]


def test_the_orchestrators_trace_shows_each_task_on_its_unit(tmp_path):
    trace = tmp_path / "trace.json"
    run(compile_c(ROOT / "examples/c/orchestrator.c", tmp_path / "main"), trace)
    lanes = {e["tid"]: e["args"]["name"] for e in events(trace, "M") if "tid" in e}
    assert list(lanes.values()) == ["matrix 0", "vector 0", "vector 1"]
    tasks = events(trace, "X")
    assert [task["args"] for task in tasks] == [
        {"task": task, "status": "done"} for task in range(len(tasks))
    ]
    counts = Counter((task["name"], lanes[task["tid"]].split()[0]) for task in tasks)
    pages = counts["merge", "vector"]
    assert pages > 20
    assert counts == {
        ("start", "vector"): 8,
        **dict.fromkeys([("scores", "matrix"), ("values", "matrix")], pages),
        **dict.fromkeys([("weigh", "vector"), ("merge", "vector")], pages),
    }
    ends = {event["id"]: event["ts"] for event in events(trace, "e")}
    assert len(ends) == len(events(trace, "b")) == 2 * pages
    assert all(end <= tasks[task + 1]["ts"] for task, end in ends.items())
    arrows = zip(events(trace, "s"), events(trace, "f"), strict=True)
    assert {a["id"] == b["id"] and a["ts"] <= b["ts"] for a, b in arrows} == {True}


def test_names_stay_text_and_each_replay_is_shown(tmp_path):
    source, trace = tmp_path / "main.c", tmp_path / "trace.json"
    source.write_text(PROGRAM)
    program = compile_c(source, tmp_path / "main")
    run(program, trace)
    shown = [(task["name"], task["args"]["status"]) for task in events(trace, "X")]
    assert shown == [('"}]\\\n\té', status) for status in ("failed", "skipped") * 2]
    assert len(events(trace, "s")) == 2

    refused = attempt(program, nowhere := tmp_path / "missing" / "trace.json")
    assert refused.returncode == 7  # TM_FILE_ERROR
    assert f"{nowhere}: No such file" in refused.stdout
