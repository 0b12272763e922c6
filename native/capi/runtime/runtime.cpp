#include "capi/runtime/runtime.h"

#include <cerrno>
#include <fstream>
#include <system_error>

#include "capi/view.h"

using namespace tensormap;
using namespace tensormap::capi;

namespace {

std::atomic<uint64_t> runtimes_made{0};

tm_runtime& in_this_process(tm_runtime* runtime) {
  if (required(runtime, "runtime").scheduler.forked()) {
    throw std::logic_error("the runtime was made before a fork; make a new one in the child");
  }
  return *runtime;
}

std::span<const Access> accesses_of(const tm_runtime& runtime, const tm_view* reads,
                                    size_t read_count, const tm_view* writes, size_t write_count) {
  static thread_local std::vector<Access> storage;
  std::vector<Access>& accesses = storage;
  const Method method = runtime.queues.options().method;
  accesses.clear();
  append_accesses(reads, read_count, false, "reads", accesses, method);
  append_accesses(writes, write_count, true, "writes", accesses, method);
  return accesses;
}

template <class Accepted>
void submit_job(Scheduler& scheduler, const Job& job, std::span<const Access> accesses,
                Accepted accepted) {
  while (scheduler.try_submit(job, accesses, {}, {}, accepted) != Submitted::accepted) {
    scheduler.wait_for_room(kLongSleep);
  }
}

TaskId submit(tm_runtime& runtime, const tm_task& given, std::span<const Access> accesses) {
  if (runtime.capturing) {
    const std::lock_guard guard(runtime.capture_lock);
    if (runtime.capture) return runtime.capture->add(Task::make(runtime, given, true), accesses);
  }
  Task::Owner task = Task::make(runtime, given, false);
  TaskId id = kNoTask;
  submit_job(runtime.scheduler, task->job(), accesses,
             [&](TaskId accepted, std::span<const TaskId> before) {
               id = accepted;
               if (runtime.trace) runtime.trace->add_edges(id, before);
             });
  static_cast<void>(task.release());
  return id;
}

// What tm_runtime_submit was given. Unless it is traced or captured, it needs no Task.
struct Call {
  void (*function)(void*);
  void* argument;
};

tm_task as_task(Call& call) {
  tm_task task{};
  task.function = [](void* copy, const tm_turn*) {
    static_cast<Call*>(copy)->function(static_cast<Call*>(copy)->argument);
    return TM_DONE;
  };
  task.argument = &call;
  task.argument_size = sizeof call;
  return task;
}

Scheduler::Options counting_skips(Scheduler::Options options, FailureLog& failures) {
  options.call_skipped = [&failures](TaskId cause) { failures.add_skipped(cause); };
  return options;
}

}  // namespace

tm_runtime& capi::usable(tm_runtime* runtime) {
  tm_runtime& own = in_this_process(runtime);
  if (const auto* worker = Scheduler::this_worker(); worker && worker != own.maker) {
    throw std::logic_error("a task cannot submit to a runtime or wait for one");
  }
  return own;
}

tm_runtime& capi::waitable(tm_runtime* runtime) {
  if (usable(runtime).capturing) throw std::logic_error("no task runs during a capture");
  return *runtime;
}

tm_runtime::tm_runtime(const tm_runtime_config& config)
    : serial(++runtimes_made),
      queues(config),
      trace(config.trace ? new Trace : nullptr),
      heap(config.heap, config.heap_size),
      scheduler(counting_skips(queues.options(), failures)) {}

int tm_runtime::first_worker(size_t queue) const {
  int first = 0;
  for (size_t earlier = 0; earlier < queue; ++earlier) first += scheduler.workers(earlier);
  return first;
}

void tm_runtime::wait_before(TaskId end) {
  while (!scheduler.wait_for_all_before(end, kLongSleep)) continue;
}

void tm_runtime::wait_for_users(const Footprint& footprint, TaskId end) {
  const Access access{footprint, true};
  for (bool ask = true; ask;) {
    const Scheduler::Conflicts users = scheduler.conflicts({&access, 1}, end);
    for (const TaskId task : users.tasks) {
      while (!scheduler.wait_for(task, kLongSleep)) continue;
    }
    ask = users.ask_again;
  }
}

void tm_runtime::report_failures_before(TaskId end) {
  if (const auto report = failures.take_before(end)) {
    scheduler.forgive_all(end);
    throw StatusError(TM_TASK_FAILED, *report);
  }
}

tm_status tm_runtime_create(const tm_runtime_options* options, tm_runtime** runtime) {
  return guarded([&] {
    tm_runtime*& result = required(runtime, "runtime");
    const tm_runtime_options given = options ? *options : tm_runtime_options{};
    const tm_queue queue{sizeof queue, given.workers, given.core_mask, "default"};
    result = new tm_runtime(
        {sizeof(tm_runtime_config), given.method, given.window, &queue, 1, 0, nullptr, false});
  });
}

tm_status tm_runtime_create_with(const tm_runtime_config* config, tm_runtime** runtime) {
  return guarded([&] {
    required(runtime, "runtime") = nullptr;
    *runtime = new tm_runtime(sized(config, "config"));
  });
}

tm_status tm_runtime_destroy(tm_runtime* runtime) {
  return guarded([&] {
    if (!runtime || runtime->scheduler.forked()) return;  // a child has no threads to join
    const std::unique_ptr<tm_runtime> own(&usable(runtime));
    own->scheduler.stop();
    if (const auto report = own->failures.take_before(kNoTask)) {
      throw StatusError(TM_TASK_FAILED, *report);
    }
  });
}

tm_status tm_runtime_submit(tm_runtime* runtime, void (*function)(void*), void* argument,
                            const tm_view* reads, size_t read_count, const tm_view* writes,
                            size_t write_count) {
  return guarded([&] {
    tm_runtime& own = usable(runtime);
    if (!function) refuse_null("function");
    const auto accesses = accesses_of(own, reads, read_count, writes, write_count);
    if (own.trace || own.capturing) {
      Call call{function, argument};
      submit(own, as_task(call), accesses);
    } else {
      submit_job(own.scheduler, {.run = nullptr, .argument = argument, .call = function}, accesses,
                 [](TaskId) {});
    }
  });
}

tm_status tm_runtime_submit_task(tm_runtime* runtime, const tm_task* task, uint64_t* id) {
  return guarded([&] {
    tm_runtime& own = usable(runtime);
    const tm_task& given = sized(task, "task");
    const TaskId accepted =
        submit(own, given,
               accesses_of(own, given.reads, given.read_count, given.writes, given.write_count));
    if (id) *id = accepted;
  });
}

tm_status tm_runtime_complete(tm_runtime* runtime, uint64_t task, tm_outcome outcome) {
  return guarded([&] {
    tm_runtime& own = in_this_process(runtime);
    if (outcome != TM_DONE && outcome != TM_FAILED) {
      throw std::invalid_argument("the outcome must be TM_DONE or TM_FAILED");
    }
    if (own.pending.complete(own, task, outcome == TM_FAILED)) return;
    throw std::logic_error("task " + std::to_string(task) +
                           " has not started, has ended, or was completed before");
  });
}

tm_status tm_runtime_wait(tm_runtime* runtime) {
  return guarded([&] {
    tm_runtime& own = waitable(runtime);
    const TaskId end = own.scheduler.next_id();
    own.wait_before(end);
    own.report_failures_before(end);
  });
}

tm_status tm_runtime_wait_view(tm_runtime* runtime, const tm_view* view) {
  return guarded([&] {
    tm_runtime& own = waitable(runtime);
    const Access read{footprint_of(required(view, "view")), false};
    const TaskId end = own.scheduler.next_id();
    own.wait_for_users(read.footprint, end);
    if (const auto cause = own.scheduler.cause_for({&read, 1}, end)) {
      throw StatusError(TM_TASK_FAILED,
                        own.failures.describe(*cause) + ", so the view's contents are not valid");
    }
  });
}

tm_status tm_runtime_open_scope(tm_runtime* runtime, tm_scope* scope) {
  return guarded([&] {
    required(scope, "scope");
    *scope = usable(runtime).heap.open_scope();
  });
}

tm_status tm_runtime_close_scope(tm_runtime* runtime, tm_scope scope) {
  return guarded([&] { usable(runtime).heap.close_scope(scope); });
}

tm_status tm_runtime_alloc(tm_runtime* runtime, tm_scope scope, size_t size, void** buffer) {
  return guarded([&] {
    required(buffer, "buffer") = nullptr;
    tm_runtime& own = usable(runtime);
    *buffer = own.heap.allocate(scope, size, [&](const Footprint& old) {
      own.wait_for_users(old, own.scheduler.next_id());
      own.scheduler.forget(old);  // a failure there is nothing to the next owner
    });
  });
}

tm_status tm_runtime_save_trace(tm_runtime* runtime, const char* path) {
  return guarded([&] {
    tm_runtime& own = in_this_process(runtime);
    required(path, "path");
    if (!own.trace) throw std::logic_error("the runtime was made without `trace`");
    std::vector<std::string> workers;
    for (size_t queue = 0; queue < own.scheduler.queues(); ++queue) {
      for (int i = 0; i < own.scheduler.workers(queue); ++i) {
        workers.push_back(own.queues.name(queue) + " " + std::to_string(i));
      }
    }
    std::ofstream file(path);
    if (file) own.trace->write(file, workers);
    if (file) file.close();
    if (!file) {
      throw StatusError(TM_FILE_ERROR, std::string("cannot write ") + path + ": " +
                                           std::generic_category().message(errno));
    }
  });
}
