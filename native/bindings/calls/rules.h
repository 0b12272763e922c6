// The rules that the walker applies. Python decides each once (in _calls/), and this keeps it
// for as long as its type or code object lives.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "bindings/calls/marks.h"
#include "bindings/calls/objects.h"

namespace tensormap::bindings {

// The Python functions that the walker calls; `_calls/__init__.py` gives them.
struct Hooks {
  PyObject *type_rule, *code_rule, *member_rule, *rule_in_call;
  PyObject *with_items, *with_defaults, *open_partial;
  PyObject *derived_type, *reduction, *leaves_of, *interface_view, *part_memory_type;
};
extern Hooks hooks;

// As in _calls/rules.py, which says what each stands for.
enum class Kind : uint8_t {
  atom,
  opaque,
  view,
  resizable,
  tensor,
  container,
  object,
  parts,
  partial,
  wrapper,
  future,
};

// What calling one member of an instance does.
struct MemberRule {
  bool writes = false;
  nb::object function;  // the Python function behind it, if any
};

struct TypeRule {
  Kind kind;
  bool stateful;  // using it changes it
  bool frozen;    // its items or attributes cannot be replaced
  bool library;
  bool has_dict;  // with `parts`: those are its attributes, so they and it can be watched
  std::vector<nb::object> slots;
  nb::object parts;
  bool users = false;  // its class is the user's; or it is a class or a module, which may be
  bool plain = false;  // an object whose methods are all the user's

  MemberRule member(PyTypeObject* type, nb::handle name) const;

  struct KnownMember {
    nb::object name;
    bool writes;
    nb::object weak_function;  // a method's function holds its class
  };
  mutable std::unordered_map<PyObject*, KnownMember> members = {};
};

// As in _calls/findings.py.
enum class Effect : uint8_t { read, expose, write, rebind };

// One use of a closure variable, a global or an imported module, with the attributes that follow
// it.
struct Variable {
  static constexpr int kGlobal = -1, kModule = -2, kAnyGlobal = -3;

  int cell;  // its index in the closure, or one of the above
  nb::object name;
  std::vector<nb::object> path;
  Effect effect;
};

// What some code does to the attributes of one name, whatever their objects.
struct Attribute {
  nb::object name;  // None for a name that the code computes
  Effect effect;
  bool surely_written, perhaps_written;
};

struct CodeRule {
  // What the code names, which says what else it may do. As in _calls/code_rules.py.
  enum Hint : uint8_t { kBackward = 1, kDetaches = 2, kTakesResults = 4 };

  struct Parameter {
    nb::object name;
    bool written;
    bool doubtful;                                 // `written` is a guess; the call can tell
    std::vector<std::vector<nb::object>> methods;  // the attributes that lead to each that it calls
  };

  std::vector<Variable> variables;
  std::vector<std::pair<size_t, nb::object>> callees;  // a variable, and the code it had, or None
  std::vector<Parameter> parameters;                   // the positional ones first
  size_t positional;
  bool rest_written, more_written;  // *args and **kwargs
  bool library;
  uint8_t hints;
  bool varies;  // what it does to its variables depends on the call
  std::vector<Attribute> attributes;
  bool guesses;  // the call may tell better what it does to those

  const Parameter* find(PyObject* name) const;
};

std::shared_ptr<const TypeRule> type_rule(PyObject* instance);
std::shared_ptr<const CodeRule> code_rule(PyObject* function);

// For a class or a module of the user's, a tuple of the methods that run without being named. For a
// library's, no object.
nb::object implicit_members(PyObject* space);

// From a sequence of _calls.functions.Variable.
std::vector<Variable> read_variables(nb::handle given);

constexpr int kMostWrappers = 64;  // a function may claim to wrap itself

// The function that functools.wraps says this one stands for, or no object.
nb::object wrapped_by(PyObject* function);

// The variable's value, or no object if it is not assigned.
nb::object read_variable(PyObject* function, const Variable& variable);

// An attribute that the object itself holds, or no object. Of a user's module or class, a member.
nb::object own_attribute(PyObject* object, PyObject* name);

inline bool is_namespace(PyObject* object) {
  return PyType_Check(object) || PyModule_Check(object);
}

// Whether it is a function, a class or a module, as opposed to data.
bool is_definition(PyObject* value);

// Values that hold nothing to track, known without a rule.
inline bool is_atom(PyObject* object) {
  return is_scalar(object) || PyBytes_CheckExact(object) || PySlice_Check(object) ||
         PyRange_Check(object) || object == Py_Ellipsis;
}

void bind_rules(nb::module_ module);

}  // namespace tensormap::bindings
