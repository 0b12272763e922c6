// The one record of a call: what to run, and everything that it touches.
#pragma once

#include <vector>

#include "bindings/calls/marks.h"
#include "bindings/calls/rules.h"
#include "bindings/calls/watch.h"

namespace tensormap::bindings {

enum class Reached : uint8_t { argument, object, closure, global };

const char* name_of(Reached reached);

// How the values that the walk meets here are to be taken.
struct Context {
  Mode mode = Mode::none;  // none: written if it can be
  Reached reached = Reached::argument;
  bool marked = false;    // the user gave `mode`
  bool own_mark = false;  // and gave it to this very value, not to one around it
  bool assigned = false;  // the task's code is seen to assign into it
  bool passed = false;    // it is on its way to the function: marks go, and futures are replaced
  bool by_name = false;   // it is in an unmarked object that only the user's code looks into
  bool watched = true;
  bool shallow = false;              // `touches=` speaks for what objects and variables hold
  const PyObject* writer = nullptr;  // the earlier task that may change an object around it

  // For a value that the task's code writes. A mark stands, right or wrong.
  Context written() const {
    Context context = *this;
    if (!marked) context.mode = Mode::none, context.assigned = true;
    return context;
  }

  // For what some code names, which is read, whatever mark the function itself came with.
  Context named_by_code(Reached how) const {
    return {.mode = Mode::in, .reached = how, .shallow = shallow};
  }

  // For such a value, given what the code does to it. One that is exposed is as an unmarked
  // argument.
  Context after(Effect effect) const {
    Context context = effect == Effect::write ? written() : *this;
    if (effect == Effect::expose) context.mode = Mode::none;
    return context;
  }
};

// A view, or something that is tracked by identity.
struct Touch {
  Touch(PyObject* object, const Identity& as, Name called, Mode how, const Context& context)
      : value(nb::borrow(object)),
        identity(as),
        name(std::move(called)),
        mode(how),
        reached(context.reached),
        marked(context.marked),
        assigned(context.assigned) {}

  bool is_view() const { return !identity.object; }
  bool writes() const { return mode != Mode::in; }

  nb::object value;
  Identity identity;
  Name name;
  Mode mode;
  Reached reached;
  bool marked;
  bool implied = false;   // a container that counts as written only because its arrays do
  bool constant = false;  // no result can lead to a write of it, or none that is ordered
  bool by_name = false;   // it holds no arrays, and is written if the code writes its attribute
  bool assigned;          // the task's code is seen to assign into it, or into what holds it
  uint64_t extent = 0;    // of a view in the host's memory, from its first byte to its last
};

// Something whose contents are not known until an earlier task has run.
struct Late {
  enum class Of : uint8_t {
    future,
    value,      // an object or a container that the earlier task may change
    variables,  // those of the function `value`
    members,    // the attributes of the class or module `value`
    stated,     // what `touches=` gives
  };

  Of of;
  nb::object value;
  Context context;
  Name name;
  nb::object producer;  // the earlier task; for a future, none until the runtime has looked at it
};

// What one walk found.
struct Reach {
  // Why the walk is incomplete. The last two: a global's name is computed, a module is not loaded.
  enum class Limit : uint8_t { none, depth, size, name, module };

  nb::object spell(const Name& name) const { return bindings::spell(name, names); }
  int traverse(visitproc visit, void* arg) const;

  std::vector<Touch> touches;
  std::vector<Watch> watches;
  std::vector<Late> late;
  std::vector<Name> names;  // of the containers and objects on the way
  Limit limit = Limit::none;
  nb::object limit_name;         // where it was met
  bool writes_objects = false;   // some touch is a write by identity
  bool writes_tensors = false;   // some touch is a write of a torch tensor
  bool writes_unmarked = false;  // some array is written that came unmarked, and not as an argument
  bool has_parts = false;        // some of it came from a wrapper, or from `touches=`
  bool logical = false;          // some view has no memory behind it
  int32_t on_device = -1;        // the first touch of an argument that is in a GPU's memory, say
};

struct Call {
  int traverse(visitproc visit, void* arg) const;

  nb::object fn;
  nb::object args;     // a tuple, without marks; the keywords' values come last
  nb::object kwnames;  // a tuple, or not valid
  Reach reach;
  nb::object stated;      // `touches=`, with the call's arguments bound
  nb::object reductions;  // a list, or not valid
  nb::object refreshes;   // a list of functions to call at the task's start, or not valid
  nb::object threads;     // `threads=`, or not valid
  int32_t priority = 0;
  uint8_t hints = 0;                     // of CodeRule, from all the code that the walk met
  bool has_placeholders = false;         // futures and the like are among the arguments
  bool has_nested_placeholders = false;  // and not only futures that are arguments themselves
  bool has_copies = false;
};

// The fields of `_calls.Call`, with the touches of `gained` among its own.
nb::tuple to_python(const Call& call, std::span<const Reach* const> gained = {});
nb::list touches_to_python(const Reach& reach);
nb::object limit_to_python(const Reach& reach);
nb::object watch_to_python(const Reach& reach, const Watch& watch);

// The call's arguments as a tuple and a dict.
std::pair<nb::object, nb::dict> split_arguments(nb::handle values, nb::handle kwnames);

}  // namespace tensormap::bindings
