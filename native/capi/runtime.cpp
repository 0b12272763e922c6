#include "tensormap/runtime.h"

#include <stdexcept>
#include <string>

#include "capi/guard.h"
#include "capi/view.h"
#include "scheduler/scheduler.h"

using namespace tensormap;

struct tm_runtime {
  Scheduler scheduler;
  const Scheduler::Worker* maker = Scheduler::this_worker();
};

namespace {

struct Call {
  void (*function)(void*);
  void* argument;
};

Outcome run_call(void* argument, const Turn&) {
  const std::unique_ptr<Call> call(static_cast<Call*>(argument));
  call->function(call->argument);
  return Outcome::done;
}

Scheduler& usable(tm_runtime* runtime) {
  Scheduler& scheduler = required(runtime, "runtime").scheduler;
  if (scheduler.forked()) {
    throw std::logic_error("the runtime was made before a fork; make a new one in the child");
  }
  if (const auto* worker = Scheduler::this_worker(); worker && worker != runtime->maker) {
    throw std::logic_error("a task cannot submit to a runtime or wait for one");
  }
  return scheduler;
}

Scheduler::Options options_of(const tm_runtime_options& given) {
  if (given.workers < 0 || given.workers > Scheduler::kMostWorkers) {
    throw std::invalid_argument("workers is " + std::to_string(given.workers) +
                                ", but must be from 0 to " +
                                std::to_string(Scheduler::kMostWorkers));
  }
  Scheduler::Options options{.workers = given.workers, .core_mask = given.core_mask};
  if (given.window) options.window = given.window;
  options.method = method_of(given.method);
  return options;
}

}  // namespace

tm_status tm_runtime_create(const tm_runtime_options* options, tm_runtime** runtime) {
  return guarded([&] {
    tm_runtime*& result = required(runtime, "runtime");
    result = new tm_runtime{Scheduler(options_of(options ? *options : tm_runtime_options{}))};
  });
}

tm_status tm_runtime_destroy(tm_runtime* runtime) {
  return guarded([&] {
    if (!runtime || runtime->scheduler.forked()) return;  // a child has no threads to join
    usable(runtime).stop();
    delete runtime;
  });
}

tm_status tm_runtime_submit(tm_runtime* runtime, void (*function)(void*), void* argument,
                            const tm_view* reads, size_t read_count, const tm_view* writes,
                            size_t write_count) {
  return guarded([&] {
    Scheduler& scheduler = usable(runtime);
    if (!function) refuse_null("function");
    static thread_local std::vector<Access> storage;
    std::vector<Access>& accesses = storage;
    accesses.clear();
    append_accesses(reads, read_count, false, "reads", accesses);
    append_accesses(writes, write_count, true, "writes", accesses);
    const Job job{run_call, new Call{function, argument}};
    while (scheduler.try_submit(job, accesses, {}, {}, [](TaskId) {}) != Submitted::accepted) {
      scheduler.wait_for_room(kLongSleep);
    }
  });
}

tm_status tm_runtime_wait(tm_runtime* runtime) {
  return guarded([&] {
    Scheduler& scheduler = usable(runtime);
    const TaskId end = scheduler.next_id();
    while (!scheduler.wait_for_all_before(end, kLongSleep)) continue;
  });
}

tm_status tm_runtime_wait_view(tm_runtime* runtime, const tm_view* view) {
  return guarded([&] {
    Scheduler& scheduler = usable(runtime);
    const Access access{footprint_of(required(view, "view")), true};
    for (const TaskId task : scheduler.conflicts({&access, 1}, scheduler.next_id()).tasks) {
      while (!scheduler.wait_for(task, kLongSleep)) continue;
    }
  });
}
