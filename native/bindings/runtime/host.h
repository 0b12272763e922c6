// CPython as the scheduler's host, and what a thread of the runtime may do in it.
#pragma once

#include <functional>

#include "bindings/python.h"
#include "scheduler/scheduler.h"

namespace tensormap::bindings {

// Gives each worker a thread state. To enter is to attach it, which takes the GIL if there is one.
class PythonHost final : public Host {
 public:
  // `on_start` runs in the interpreter on each new worker.
  explicit PythonHost(std::function<void()> on_start);

  bool exclusive() const override { return has_gil_; }
  void worker_started() override;
  void enter() override;
  void leave() override;
  void worker_stopping() override;

  // Without the GIL.
  void wait_until_started(int workers);

 private:
  const bool has_gil_;
  const std::function<void()> on_start_;
  std::atomic<int> started_{0};
  Signal one_started_;
};

// A task that submits to a runtime or waits for one can deadlock it, unless the task made that
// runtime itself. So a runtime is usable only in the task that made it, or outside all tasks.
class NestingGuard {
 public:
  NestingGuard();  // the calling thread's present task, if any
  bool reachable() const;

  static void begin_task();  // on a runtime's own thread; there is no way back
  static bool in_task();

 private:
  uint64_t task_;
};

// Before 3.14, a thread that asks for the GIL once the interpreter is gone is unwound, and C++
// destructors would then release Python objects. This makes it sleep until the process ends.
template <class Call>
auto park_at_exit(Call call) {
  struct Guard {
    ~Guard() {
      while (unwinding) sleep_for(kLongSleep);
    }
    bool unwinding = true;
  } guard;
  const auto result = call();
  guard.unwinding = false;
  return result;
}

// Runs `wait` without the GIL.
template <class Wait>
auto without_gil(Wait wait) {
  struct Released {
    ~Released() {
      park_at_exit([&] { return PyEval_RestoreThread(state), true; });
    }
    PyThreadState* state = PyEval_SaveThread();
  } released;
  return wait();
}

}  // namespace tensormap::bindings
