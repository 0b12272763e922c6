#include "capi/runtime/graph.h"

#include "capi/runtime/runtime.h"
#include "scheduler/replay.h"

namespace tensormap::capi {

TaskId Capture::add(Task::Owner task, std::span<const Access> accesses) {
  if (std::exchange(broken_, true)) throw std::bad_alloc();
  const TaskId place = graph_->tasks.size();
  map_.add_task(place, accesses, before_);
  graph_->jobs->add(task->job(), accesses, std::vector<uint32_t>(before_.begin(), before_.end()));
  graph_->tasks.push_back(std::move(task));
  broken_ = false;
  return place;
}

std::unique_ptr<tm_graph> Capture::finish() {
  if (broken_) throw std::bad_alloc();
  return std::move(graph_);
}

namespace {

void trace_edges(Trace& trace, const JobGraph& jobs, TaskId first_id) {
  std::vector<TaskId> before;
  for (size_t place = 0; place < jobs.size(); ++place) {
    before.clear();
    for (const uint32_t earlier : jobs.before(place)) before.push_back(first_id + earlier);
    trace.add_edges(first_id + place, before);
  }
}

}  // namespace
}  // namespace tensormap::capi

using namespace tensormap;
using namespace tensormap::capi;

tm_status tm_runtime_begin_capture(tm_runtime* runtime) {
  return guarded([&] {
    tm_runtime& own = usable(runtime);
    const std::lock_guard guard(own.capture_lock);
    if (own.capture) throw std::logic_error("a capture has begun already");
    auto capture = std::make_unique<Capture>(own.serial, own.queues.options().method);
    own.heap.begin_gathering();
    own.capture = std::move(capture);
    own.capturing = true;
  });
}

tm_status tm_runtime_end_capture(tm_runtime* runtime, tm_graph** graph) {
  return guarded([&] {
    required(graph, "graph") = nullptr;
    tm_runtime& own = usable(runtime);
    const std::lock_guard guard(own.capture_lock);
    if (!own.capture) throw std::logic_error("no capture has begun");
    own.capturing = false;
    auto buffers = own.heap.end_gathering();
    *graph = std::exchange(own.capture, nullptr)->finish().release();
    (*graph)->buffers = std::move(buffers);
  });
}

tm_status tm_runtime_replay(tm_runtime* runtime, const tm_graph* graph) {
  return guarded([&] {
    tm_runtime& own = waitable(runtime);
    if (required(graph, "graph").runtime_serial != own.serial) {
      throw std::invalid_argument("the graph was captured on another runtime");
    }
    Replay replay(own.scheduler, graph->jobs);
    while (!replay.reserve(kLongSleep)) continue;
    const TaskId first_id = replay.first_id();
    if (own.trace) trace_edges(*own.trace, *graph->jobs, first_id);
    try {
      while (!replay.advance(kLongSleep)) continue;
    } catch (...) {
      own.wait_before(first_id + replay.give_up());  // they point into the caller's graph
      throw;
    }
    own.report_failures_before(first_id + graph->jobs->size());
  });
}

void tm_graph_destroy(tm_graph* graph) { delete graph; }
