// What a task holds until it has finished, and no longer.
#pragma once

#include <list>
#include <memory>

#include "bindings/calls/call.h"
#include "bindings/native_call.h"
#include "bindings/runtime/surroundings.h"
#include "platform/cpus.h"
#include "scheduler/job.h"

namespace tensormap::bindings {

// A later task that must look at something again once this one has run.
struct ConsumerLink {
  nb::object task;
  const Reach* reach;  // one of that task's
  uint32_t late;       // the entry there
  // Earlier tasks that might store into the result before the consumer gets it. They are its
  // sources only until the result is known.
  std::vector<TaskId> provisional{};
  bool unguarded = false;  // it became a consumer after later tasks had been let through
};

[[gnu::always_inline]] inline void prefetch_lines(const void* start, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  for (size_t at = 0; at < bytes + 63; at += 64)
    prefetch_for_write(reinterpret_cast<void*>(address + at));
}

struct Work {
  int traverse(visitproc visit, void* arg) const;

  // The submitter and the worker take turns with it, so its lines are in the other's cache. Asking
  // for them all at once costs one wait instead of ten.
  void prefetch() const { prefetch_lines(this, sizeof *this); }
  void prefetch_touches() const { prefetch_lines(call.reach.touches.data(), 4 * sizeof(Touch)); }

  template <class Each>
  void for_each_reach(Each each) const {
    each(call.reach);
    for (const Reach& reach : gained) each(reach);
  }

  Call call;
  Surroundings surroundings;
  std::unique_ptr<NativeCall> native;  // stands for `call.fn`
  std::list<Reach> gained;             // what earlier tasks' results and stores have added
  std::vector<ConsumerLink> consumers;
  TaskId last_writing_consumer = kNoTask;
  nb::object widened;              // the context manager for `threads=`, or not valid
  nb::object refusal;              // an error that is to be the task's, once its turn comes
  std::vector<PyObject*> charged;  // the arrays that count against max_bytes
};

// Used ones are kept with the room in their lists, which spares a small task a fifth of its cost.
struct RecycleWork {
  void operator()(Work* work) const;
};
using WorkPointer = std::unique_ptr<Work, RecycleWork>;
WorkPointer new_work();

}  // namespace tensormap::bindings
