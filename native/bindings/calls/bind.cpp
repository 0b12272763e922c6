#include "bindings/calls/bind.h"

#include <algorithm>

#include "bindings/calls/call_site.h"
#include "bindings/calls/writers.h"
#include "bindings/module.h"

namespace tensormap::bindings {
namespace {

PyObject *task_attribute = nullptr, *self_name = nullptr, *partial_type = nullptr;
PyTypeObject* task_function_type = nullptr;

PyObject* kwname(const Arguments& arguments, size_t index) {
  return PyTuple_GET_ITEM(arguments.kwnames, index - arguments.positional);
}

nb::object new_tuple(size_t size) { return checked(PyTuple_New(static_cast<Py_ssize_t>(size))); }

// A call while its partials and wrappers are being opened.
class Opening {
 public:
  Opening(PyObject* function, Arguments given) : fn(nb::borrow(function)), arguments(given) {}

  // `step(fn, args, kwargs)` returns the three anew.
  void rewrite(PyObject* step) {
    const auto [args, kwargs] = split();
    const nb::object next = nb::handle(step)(fn, args, kwargs);
    fn = next[0];
    set(next[1], next[2]);
  }

  void adapt(nb::handle step) {
    const auto [args, kwargs] = split();
    const nb::object next = step(args, kwargs);
    set(next[0], next[1]);
  }

  // Makes a method's object its function's first argument.
  void unbind() {
    replace(1, [&](size_t i) {
      return nb::borrow(i ? arguments.values[i - 1] : PyMethod_GET_SELF(fn.ptr()));
    });
    fn = nb::borrow(PyMethod_GET_FUNCTION(fn.ptr()));
  }

  // For a call that runs at once, only Reduce changes anything.
  void annotate_by(const TaskFunction& task, bool only_reductions) {
    replace(0, [&](size_t i) {
      const Mode mode = task.mode_of(arguments, i);
      return annotate(only_reductions && mode != Mode::reduce ? Mode::none : mode,
                      arguments.values[i]);
    });
  }

  std::pair<nb::object, nb::dict> split() const {
    const nb::object values = new_tuple(arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      PyTuple_SET_ITEM(values.ptr(), i, Py_NewRef(arguments.values[i]));
    }
    return split_arguments(values, arguments.kwnames);
  }

  nb::object fn;
  Arguments arguments;

 private:
  void set(nb::object args, nb::object kwargs) {
    owned_ = {args, kwargs};
    arguments = owned_.get();
  }

  template <class Value>
  void replace(size_t added, Value value) {
    nb::object values = new_tuple(arguments.size() + added);
    for (size_t i = 0; i < arguments.size() + added; ++i) {
      PyTuple_SET_ITEM(values.ptr(), i, value(i).release().ptr());
    }
    values_ = std::move(values);
    arguments.values = PySequence_Fast_ITEMS(values_.ptr());
    arguments.positional += added;
  }

  OwnedArguments owned_;
  nb::object values_;
};

// Whether some default may hold an array, as in `lambda tile=tile: ...`.
bool has_live_defaults(PyObject* fn) {
  if (PyMethod_Check(fn)) fn = PyMethod_GET_FUNCTION(fn);
  if (!PyFunction_Check(fn)) return false;
  const auto* fields = reinterpret_cast<PyFunctionObject*>(fn);
  bool live = false;
  for (PyObject* defaults : {fields->func_defaults, fields->func_kwdefaults}) {
    if (!defaults) continue;
    for_each_item(defaults, [&](PyObject*, PyObject* value) {
      live |= !is_inert(value) && !PyType_Check(value) && !PyCFunction_Check(value);
    });
  }
  return live;
}

// Opens partials and our own wrappers, so that the marks of the function inside apply.
void open_wrappers(Opening& opening, Call& call, bool only_marks) {
  bool has_defaults = false;
  for (;;) {
    PyObject* fn = opening.fn.ptr();
    if (Py_IS_TYPE(fn, reinterpret_cast<PyTypeObject*>(partial_type))) {
      opening.rewrite(hooks.open_partial);
      continue;
    }
    const bool is_method = PyMethod_Check(fn);
    const TaskFunction* task = TaskFunction::of(is_method ? PyMethod_GET_FUNCTION(fn) : fn);
    if (!task) break;
    const nb::object wrapper = task->wrapper;  // which keeps `task` alive
    if (is_method) opening.unbind();
    opening.fn = task->fn;
    if (task->touches.is_valid() && !only_marks && !call.stated.is_valid()) {
      const auto [args, kwargs] = opening.split();
      call.stated = task->touches(args, kwargs);
    }
    if (task->adapt.is_valid()) opening.adapt(task->adapt);
    if (!has_defaults && has_live_defaults(opening.fn.ptr())) {
      opening.rewrite(hooks.with_defaults);
      has_defaults = true;
    }
    opening.annotate_by(*task, only_marks);
    if (!call.priority) call.priority = task->priority;
    if (!call.threads.is_valid()) call.threads = task->threads;
  }
  if (!has_defaults && !only_marks && has_live_defaults(opening.fn.ptr()))
    opening.rewrite(hooks.with_defaults);
}

// The parameters of the code that will get the arguments.
class Parameters {
 public:
  // `bound` of them are taken already, by a method's object.
  void set(nb::object function, std::shared_ptr<const CodeRule> rule, size_t bound) {
    function_ = std::move(function);
    rule_ = std::move(rule);
    bound_ = bound;
  }

  bool first_is_written = false;  // as by list.append

  nb::object visit(Walker& walker, const Arguments& arguments, size_t index,
                   const Context& context) const {
    PyObject* value = arguments.values[index];
    const bool by_name = index >= arguments.positional;
    const CodeRule::Parameter* known = nullptr;
    if (rule_ && by_name) known = rule_->find(kwname(arguments, index));
    if (rule_ && !by_name && index + bound_ < rule_->positional) {
      known = &rule_->parameters[index + bound_];
    }
    PyObject* key = known ? known->name.ptr() : by_name ? kwname(arguments, index) : nullptr;
    const bool written = known     ? known->written
                         : !rule_  ? first_is_written && index == 0
                         : by_name ? rule_->more_written
                                   : rule_->rest_written;
    if (PyObject* array = walker.visit_plain(value, key, index, written)) {
      return array == value ? nb::object() : nb::borrow(array);
    }
    const Name name{nb::borrow(key), key ? 0 : static_cast<int32_t>(index)};
    if (known) return walker.visit_argument(value, context, name, function_.ptr(), *known);
    return walker.visit(value, written ? context.written() : context, name);
  }

 private:
  nb::object function_;
  std::shared_ptr<const CodeRule> rule_;
  size_t bound_ = 0;
};

void refuse_lazy(PyObject* function) {
  const auto* code = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function));
  if (!(code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR))) return;
  PyErr_Format(PyExc_TypeError,
               "submit: %U is a generator or async function, whose body would run after the task "
               "had finished; call it from an ordinary function",
               reinterpret_cast<PyFunctionObject*>(function)->func_name);
  throw nb::python_error();
}

// Walks what the function brings along, and finds its parameters.
Parameters walk_function(PyObject* fn, const Arguments& arguments, Call& call, Walker& walker,
                         const Context& context) {
  Parameters parameters;
  const bool is_method = PyMethod_Check(fn);
  nb::object function = nb::borrow(is_method ? PyMethod_GET_FUNCTION(fn) : fn);
  const Name self{nb::borrow(self_name)};
  if (!PyFunction_Check(function.ptr())) {
    if (Py_IS_TYPE(fn, &PyMethodDescr_Type) && arguments.positional > 0) {
      PyObject* object = arguments.values[0];
      parameters.first_is_written =
          !PyArray_CheckExact(object) && mode_of_mark(object) == Mode::none &&
          type_rule(object)->member(Py_TYPE(object), PyDescr_NAME(fn)).writes;
    }
    walker.visit_callable(fn, context, self);
    static PyObject* const call_name = interned("__call__");
    if (PyType_HasFeature(Py_TYPE(fn), Py_TPFLAGS_HEAPTYPE) && !PyType_Check(fn)) {
      function = type_rule(fn)->member(Py_TYPE(fn), call_name).function;
      if (function.is_valid()) parameters.set(function, code_rule(function.ptr()), 1);
    }
    return parameters;
  }
  refuse_lazy(function.ptr());
  auto rule = code_rule(function.ptr());
  call.hints |= rule->hints;
  if (!rule->variables.empty()) walker.visit_variables(function.ptr(), *rule, context);
  // Behind a decorator, the arguments are taken to reach the function that it wraps.
  for (int i = 0; i < kMostWrappers; ++i) {
    nb::object inner = wrapped_by(function.ptr());
    if (!inner.is_valid() || !PyFunction_Check(inner.ptr())) break;
    function = std::move(inner);
    rule = code_rule(function.ptr());
    walker.visit_wrapped(function.ptr(), *rule, context, arguments.positional + is_method,
                         arguments.kwnames);
  }
  if (is_method && rule->positional && !rule->library) {
    walker.visit_argument(PyMethod_GET_SELF(fn), context, self, function.ptr(),
                          rule->parameters[0]);
  } else if (is_method) {
    const bool written = rule->positional ? rule->parameters[0].written : rule->rest_written;
    walker.visit_self(fn, written ? context.written() : context, self);
  }
  parameters.set(std::move(function), std::move(rule), is_method);
  return parameters;
}

void construct(TaskFunction* self, nb::object wrapper, nb::object fn, nb::tuple positional,
               nb::dict keywords, nb::handle rest, nb::handle more, nb::handle adapt,
               nb::handle touches, nb::handle threads, int32_t priority) {
  const auto or_invalid = [](nb::handle given) {
    return given.is_none() ? nb::object() : nb::borrow(given);
  };
  std::vector<Mode> modes;
  for (const nb::handle mark : positional) modes.push_back(mode_of_type(mark.ptr()));
  new (self) TaskFunction{std::move(wrapper),       std::move(fn),
                          std::move(modes),         std::move(keywords),
                          mode_of_type(rest.ptr()), mode_of_type(more.ptr()),
                          or_invalid(adapt),        or_invalid(touches),
                          or_invalid(threads),      priority};
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  const TaskFunction& task = *nb::inst_ptr<TaskFunction>(self);
  for (const nb::object* member : {&task.wrapper, &task.fn, &task.adapt, &task.touches}) {
    Py_VISIT(member->ptr());
  }
  return 0;
}

nb::tuple bind_for_python(nb::handle fn, nb::tuple args, nb::dict kwargs, bool only_marks,
                          bool copies) {
  const OwnedArguments arguments(args, kwargs);
  for (;; copies = false) {
    Call call;
    std::vector<Access> unused;
    Walker walker(call, call.reach, unused, {.copies = copies, .only_marks = only_marks});
    bind_call(fn.ptr(), arguments.get(), call, walker, only_marks);
    walker.finish();
    if (!copies_what_it_writes(call)) return to_python(call);
  }
}

nb::tuple walk_for_python(nb::handle value, nb::handle mark, nb::object name) {
  Call call;
  call.fn = nb::none();
  call.args = nb::tuple();
  call.hints = CodeRule::kTakesResults;
  std::vector<Access> unused;
  Walker walker(call, call.reach, unused, {});
  const Mode mode = mode_of_type(mark.ptr());
  const bool marked = mode != Mode::none;
  walker.visit(value.ptr(), {.mode = mode, .marked = marked, .own_mark = marked}, {name});
  walker.finish();
  return to_python(call);
}

}  // namespace

OwnedArguments::OwnedArguments(nb::handle args, nb::handle kwargs)
    : args_(nb::borrow(args)), kwargs_(nb::borrow(kwargs)), positional_(nb::len(args)) {
  PyObject** items = PySequence_Fast_ITEMS(args.ptr());
  pointers_.assign(items, items + positional_);
  const Py_ssize_t keywords = PyDict_Size(kwargs.ptr());
  if (keywords == 0) return;
  kwnames_ = new_tuple(keywords);
  PyObject *key, *value;
  for (Py_ssize_t at = 0; PyDict_Next(kwargs.ptr(), &at, &key, &value);) {
    PyTuple_SET_ITEM(kwnames_.ptr(), pointers_.size() - positional_, Py_NewRef(key));
    pointers_.push_back(value);
  }
}

const TaskFunction* TaskFunction::of(PyObject* function) {
  if (!PyFunction_Check(function)) return nullptr;
  PyObject* attributes = reinterpret_cast<PyFunctionObject*>(function)->func_dict;
  const nb::object found = attributes ? dict_item(attributes, task_attribute) : nb::object();
  if (!found.is_valid() || !Py_IS_TYPE(found.ptr(), task_function_type)) return nullptr;
  const auto* task = nb::inst_ptr<TaskFunction>(found);
  return task->wrapper.ptr() == function ? task : nullptr;
}

Mode TaskFunction::mode_of(const Arguments& arguments, size_t index) const {
  if (index < arguments.positional) return index < positional.size() ? positional[index] : rest;
  const nb::object mark = dict_item(keywords.ptr(), kwname(arguments, index));
  return mark.is_valid() ? mode_of_type(mark.ptr()) : more;
}

void bind_call(PyObject* fn, Arguments given, Call& call, Walker& walker, bool only_marks) {
  if (!PyCallable_Check(fn)) {
    nb::raise_type_error("submit: the task must be callable, but it is of type %s",
                         Py_TYPE(fn)->tp_name);
  }
  Opening opening(fn, given);
  open_wrappers(opening, call, only_marks);
  const Arguments& arguments = opening.arguments;
  call.fn = opening.fn;
  call.kwnames = nb::borrow(arguments.kwnames);
  call.reach.touches.reserve(arguments.size());
  call.args = new_tuple(arguments.size());
  PyObject** values = PySequence_Fast_ITEMS(call.args.ptr());
  for (size_t i = 0; i < arguments.size(); ++i) values[i] = Py_NewRef(arguments.values[i]);

  Context context;
  context.shallow = call.stated.is_valid();
  const Parameters parameters =
      only_marks ? Parameters() : walk_function(call.fn.ptr(), arguments, call, walker, context);
  context.passed = true;
  for (size_t i = 0; i < arguments.size(); ++i) {
    nb::object other = parameters.visit(walker, arguments, i, context);
    if (other.is_valid()) Py_SETREF(values[i], other.release().ptr());
  }
  if (context.shallow) walker.visit_stated();
  walker.finish_members();
}

bool copies_what_it_writes(const Call& call) {
  if (!call.has_copies || !call.reach.writes_objects) return false;
  std::vector<const void*> written;
  for (const Touch& touch : call.reach.touches) {
    if (!touch.is_view() && touch.writes()) written.push_back(touch.identity.object);
  }
  std::ranges::sort(written);
  return std::ranges::any_of(call.reach.watches, [&](const Watch& watch) {
    return watch.of == Watch::Of::copy && std::ranges::binary_search(written, watch.owner.object);
  });
}

void bind_calls(nb::module_ module) {
  using namespace nb::literals;
  task_attribute = interned("_tensormap_task");
  self_name = interned("self");
  partial_type = nb::object(nb::module_::import_("functools").attr("partial")).release().ptr();
  for (const auto bind : {bind_call_site, bind_marks, bind_rules, bind_watch, writers::bind}) {
    bind(module);
  }
  static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse)}, {}};
  const auto type = nb::class_<TaskFunction>(module, "TaskFunction", nb::type_slots(slots))
                        .def("__init__", construct, "wrapper"_a, "fn"_a,
                             "positional"_a = nb::tuple(), "keywords"_a = nb::dict(),
                             "rest"_a = nb::none(), "more"_a = nb::none(), "adapt"_a = nb::none(),
                             "touches"_a = nb::none(), "threads"_a = nb::none(), "priority"_a = 0)
                        .def_ro("wrapper", &TaskFunction::wrapper)
                        .def_ro("fn", &TaskFunction::fn);
  task_function_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  module.attr("TASK_ATTRIBUTE") = nb::handle(task_attribute);
  module.attr("DEEPEST") = Walker::kDeepest;
  module.attr("MOST_HOLDERS") = Walker::kMostHolders;
  module.def("bind", bind_for_python, "fn"_a.none(), "args"_a, "kwargs"_a, "only_marks"_a,
             "copies"_a);
  module.def("walk", walk_for_python, "value"_a.none(), "mark"_a.none(), "name"_a);
  module.def("is_inert", [](nb::handle value) { return is_inert(value.ptr()); }, nb::arg().none());
}

}  // namespace tensormap::bindings
