// A submitted call and its future, in one Python object. The runtime's tm.Future derives from it.
#pragma once

#include <atomic>

#include "bindings/calls/call_site.h"
#include "bindings/calls/objects.h"
#include "bindings/runtime/work.h"

namespace tensormap::bindings {

class Engine;
struct Record;

enum class State : uint8_t { pending, running, done, failed, skipped, cancelled };

const char* name_of(State state);

// What to call a function in messages.
nb::object name_of_function(nb::handle fn);

// Whoever takes `state` out of `pending` decides the outcome, and sets it before the final state.
// Only a task of the native lane ends without the GIL; its result is then still in `work.native`.
// Without a GIL, the object's critical section guards `held` against the future's methods.
struct Task {
  // Whether later tasks can still become its consumers. Once sealed, they read the result instead.
  enum class Joining : uint8_t { open, joined, sealed };

  static nb::object create();
  static Task& of(PyObject* object) { return *reinterpret_cast<Task*>(object); }
  static Task& of(nb::handle object) { return of(object.ptr()); }
  static Task& checked(nb::handle object);
  static bool is(PyObject* object);

  PyObject* object() { return &ob_base; }
  bool finished() const { return state > State::running; }
  bool leave_pending(State next) {
    State expected = State::pending;
    return state.compare_exchange_strong(expected, next);
  }
  bool try_join() {
    Joining expected = Joining::open;
    return joining.compare_exchange_strong(expected, Joining::joined) ||
           expected == Joining::joined;
  }

  // The rest needs the GIL.

  // Once its call is bound: prepares the native form, if there is one, and chooses the lane.
  void prepare();
  Call take_call();     // before it is bound again
  nb::object result();  // no object if there is none yet; a native call's may be known early
  nb::tuple record();   // the fields of `_calls.Call`
  void release_work();  // unless the task is kept
  bool cancel();
  void run_callbacks();
  // For a kept task. The first is enough after a compiled run that left no outcome in `held`.
  void make_pending() {
    abandoned.store(false, std::memory_order_relaxed);
    joining.store(Joining::open, std::memory_order_relaxed);
    state.store(State::pending, std::memory_order_release);
  }
  void rearm();

  PyObject ob_base;
  std::atomic<State> state;
  std::atomic<bool> has_callbacks;  // set before `state` is read, and read after it is set
  std::atomic<Joining> joining;
  std::atomic<bool> abandoned;  // by Ctrl-C, whose cancellations spoil nothing
  State ended;                  // how its run ended, which `state` shows once it is published
  Lane lane;
  bool kept;         // by a capture, to be run again
  bool linked;       // among the live tasks, which a replay's are not
  bool observed;     // the observers have let it start
  bool producing;    // it runs, and max_bytes expects a result of it
  bool awaits_fold;  // it has reductions, and their job is not in the scheduler yet
  bool has_outcome;  // in `held`
  uint16_t width;    // the workers that it takes, if it asked for some
  TaskId id;
  TaskId last_id;  // that of its fold, if it has reductions; or else `id`
  Engine* engine;  // valid until the task has finished
  Task* newer;     // among the live tasks; in a replay, one that comes a little later
  struct Held {
    WorkPointer work;  // null once it has finished, unless it is kept
    CallSite site;
    nb::object result, error;
    nb::object failure;  // the `Failure` that it had, or was skipped for
    nb::object name;     // of a task that did not succeed
    nb::object callbacks;
    nb::object runtime;  // keeps `engine` alive
    nb::object observers;
  } held;
  // A replay looks at none of these.
  Task* older;
  uint64_t number;         // counts the runtime's tasks
  uint64_t engine_serial;  // 0 until it is submitted
  Record* log;
  uint32_t description;
};

void bind_task(nb::module_ module);

}  // namespace tensormap::bindings
