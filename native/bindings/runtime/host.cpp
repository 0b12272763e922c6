#include "bindings/runtime/host.h"

namespace tensormap::bindings {
namespace {

constexpr uint64_t kNoTask = 0, kUnnamedTask = 1;  // a task gets a number when it needs one
std::atomic<uint64_t> last_task_number{kUnnamedTask};
thread_local uint64_t present_task = kNoTask;

thread_local PyThreadState* worker_state = nullptr;

bool gil_is_enabled() {
  const nb::object ask = nb::getattr(nb::module_::import_("sys"), "_is_gil_enabled", nb::none());
  return ask.is_none() || nb::cast<bool>(ask());
}

}  // namespace

PythonHost::PythonHost(std::function<void()> on_start)
    : has_gil_(gil_is_enabled()), on_start_(std::move(on_start)) {}

void PythonHost::worker_started() {
  NestingGuard::begin_task();
  PyGILState_Ensure();
  on_start_();
  leave();
  ++started_;
  one_started_.notify();
}

void PythonHost::enter() {
  park_at_exit([] { return PyEval_RestoreThread(worker_state), true; });
}

void PythonHost::leave() { worker_state = PyEval_SaveThread(); }

void PythonHost::worker_stopping() {
  enter();
  PyGILState_Release(PyGILState_UNLOCKED);
}

void PythonHost::wait_until_started(int workers) {
  while (!one_started_.wait(kLongSleep, [&] { return started_ == workers; })) continue;
}

NestingGuard::NestingGuard() {
  if (present_task == kUnnamedTask) present_task = ++last_task_number;
  task_ = present_task;
}

bool NestingGuard::reachable() const { return present_task == kNoTask || present_task == task_; }

void NestingGuard::begin_task() { present_task = kUnnamedTask; }

bool NestingGuard::in_task() { return present_task != kNoTask; }

}  // namespace tensormap::bindings
