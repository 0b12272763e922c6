// A submitted call and its future, in one Python object. tm.Future derives from it.
#pragma once

#include <atomic>
#include <memory>

#include "bindings/native_call.h"
#include "bindings/runtime/call_site.h"
#include "bindings/runtime/marks.h"
#include "map/tensor_map.h"

namespace tensormap::bindings {

class Engine;
struct Record;

enum class State : uint8_t { pending, running, done, failed, skipped, cancelled };

const char* name_of(State state);

// How the plain path tracks each argument of a call, four bits apiece.
class Modes {
 public:
  static constexpr size_t kMost = 16;

  void set(size_t index, Mode mode, bool marked) {
    bits_ |= (static_cast<uint64_t>(mode) | (marked ? 4 : 0)) << 4 * index;
  }
  Mode mode(size_t index) const {
    return index < kMost ? static_cast<Mode>(bits_ >> 4 * index & 3) : Mode::none;
  }
  bool marked(size_t index) const { return bits_ >> 4 * index & 4; }

 private:
  uint64_t bits_ = 0;
};

// What a task holds until it has finished, and no longer.
struct Call {
  nb::object fn;
  nb::object args;     // a tuple, without marks; the keywords' values come last
  nb::object kwnames;  // a tuple, or not valid
  nb::object context;
  nb::object tracked;  // the general path's list; not valid on the plain path, which has `modes`
  Modes modes;
  uint8_t torch = 0;
  std::unique_ptr<NativeCall> native;  // stands for `fn`
};

// Whoever takes `state` out of `pending` decides the outcome, and sets it before the final state.
// Only a native task ends without the GIL; its `outcome` is then still in `call.native`.
// Without a GIL, the object's critical section guards `call`, `outcome`, `callbacks` and `runtime`.
struct Task {
  static constexpr TaskId kUnsubmitted = UINT64_MAX;

  // Takes the caller's torch modes and line too, and prepares the native call if `fn` has one.
  static nb::object create(Call call, bool may_be_native);
  static Task& of(PyObject* object) { return *reinterpret_cast<Task*>(object); }
  static Task& checked(nb::handle object);
  static bool is(PyObject* object);

  PyObject* object() { return &ob_base; }
  bool finished() const { return state > State::running; }
  bool leave_pending(State next) {
    State expected = State::pending;
    return state.compare_exchange_strong(expected, next);
  }

  // With the GIL:
  PyObject* invoke();   // null with an exception set if the call raises
  void release_call();  // unless the task is kept
  void settle(State final_state, nb::object outcome);
  void run_callbacks();
  void rearm();  // makes a kept task pending again

  PyObject ob_base;
  std::atomic<State> state;
  std::atomic<bool> has_callbacks;  // set before `state` is read, and read after it is set
  bool kept;                        // by a capture, to be run again
  bool linked;                      // among the live tasks, which a replay's are not
  TaskId id;
  Engine* engine;          // valid until the task has finished
  uint64_t engine_serial;  // 0 until it is submitted
  Record* record;
  Task *older, *newer;
  struct Held {
    Call call;
    CallSite site;
    nb::object outcome;  // the result or the exception
    nb::object callbacks;
    nb::object runtime;  // keeps `engine` alive
  } held;
};

void bind_task(nb::module_ module);

}  // namespace tensormap::bindings
