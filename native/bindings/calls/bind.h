// From a function and its arguments, as the user gave them, to a call and what it touches.
#pragma once

#include "bindings/calls/walker.h"

namespace tensormap::bindings {

// The arguments of a vectorcall, borrowed. The keywords' values come last.
struct Arguments {
  PyObject* const* values;
  size_t positional;
  PyObject* kwnames;  // or null

  size_t size() const { return positional + (kwnames ? PyTuple_GET_SIZE(kwnames) : 0); }
};

// Holds arguments that came as a tuple and a dict.
class OwnedArguments {
 public:
  OwnedArguments() = default;
  OwnedArguments(nb::handle args, nb::handle kwargs);

  Arguments get() const { return {pointers_.data(), positional_, kwnames_.ptr()}; }

 private:
  nb::object args_, kwargs_, kwnames_;
  std::vector<PyObject*> pointers_;
  size_t positional_ = 0;
};

// What tm.task knows of a function.
struct TaskFunction {
  // That of a function which tensormap has wrapped, or null.
  static const TaskFunction* of(PyObject* function);

  Mode mode_of(const Arguments& arguments, size_t index) const;

  nb::object wrapper;  // functools.wraps copies attributes, so this may sit on another function
  nb::object fn;
  std::vector<Mode> positional;
  nb::dict keywords;
  Mode rest, more;
  nb::object adapt;    // (args, kwargs) -> (args, kwargs) with marks, or not valid
  nb::object touches;  // (args, kwargs) -> a function that gives a list, or not valid
  nb::object threads;
  int32_t priority;
};

// Fills `call`, which is empty, and walks it. The caller may go on with the walker, and finishes
// it.
void bind_call(PyObject* fn, Arguments arguments, Call& call, Walker& walker, bool only_marks);

// Whether a container that the walk copied is also written by the same call, under another mark.
// The task must then get one object for both, so the call is bound again without copies.
bool copies_what_it_writes(const Call& call);

}  // namespace tensormap::bindings
