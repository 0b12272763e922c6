// The walker, on what a function brings along: its object, defaults, closure variables and globals.
#include <algorithm>

#include "bindings/calls/walker.h"

namespace tensormap::bindings {
namespace {

bool is_definition(PyObject* value) {
  if (PyCFunction_Check(value)) {  // unless it is a method, such as a list's `append`
    PyObject* self = PyCFunction_GET_SELF(value);
    return !self || PyModule_Check(self) || PyType_Check(self);
  }
  return PyFunction_Check(value) || PyModule_Check(value) || PyType_Check(value);
}

// What code only names is read, whatever mark the function itself came with.
Context named_by_code(const Context& around, Reached reached) {
  Context context{.mode = Mode::in, .reached = reached};
  context.shallow = around.shallow;
  return context;
}

// A method holds on to its object, so the task cannot be given another in its place.
Context unreplaced(Context context) {
  context.passed = false;
  return context;
}

bool is_among(PyObject* name, PyObject* names) {
  return names && PySequence_Contains(names, name) == 1;
}

}  // namespace

void Walker::visit_function(PyObject* function, const Context& context) {
  if (options_.only_marks) return;
  const auto rule = code_rule(function);
  call_.hints |= rule->hints;
  const auto* fields = reinterpret_cast<PyFunctionObject*>(function);
  const bool has_defaults = !rule->library && (fields->func_defaults || fields->func_kwdefaults);
  const nb::object wrapped = wrapped_by(function);
  if (rule->variables.empty() && !has_defaults && !wrapped.is_valid()) return;
  const Context inner = named_by_code(context, Reached::closure);
  if (!enter(function, inner, {nb::borrow(fields->func_name)}).second) return;
  ++depth_;
  visit_variables(function, *rule, inner);
  if (has_defaults && !context.shallow) visit_defaults(function, *rule, inner, 0, nullptr);
  if (wrapped.is_valid() && PyFunction_Check(wrapped.ptr())) visit_function(wrapped.ptr(), inner);
  --depth_;
}

void Walker::visit_defaults(PyObject* function, const CodeRule& rule, const Context& context,
                            size_t first, PyObject* given) {
  const auto visit_one = [&](const CodeRule::Parameter* parameter, PyObject* value) {
    if (!parameter || is_inert(value) || is_among(parameter->name.ptr(), given)) return;
    visit(value, parameter->written ? context.written() : context, {parameter->name});
  };
  const auto* fields = reinterpret_cast<PyFunctionObject*>(function);
  if (const nb::object defaults = nb::borrow(fields->func_defaults); defaults.is_valid()) {
    const size_t count = PyTuple_GET_SIZE(defaults.ptr());
    for (size_t back = 1; back <= std::min(count, rule.positional); ++back) {
      if (rule.positional - back < first) break;
      visit_one(&rule.parameters[rule.positional - back],
                PyTuple_GET_ITEM(defaults.ptr(), count - back));
    }
  }
  if (const nb::object keywords = nb::borrow(fields->func_kwdefaults); keywords.is_valid()) {
    Digest unused;
    for (const Item& item : items_of(keywords.ptr(), unused)) {
      visit_one(rule.find(item.key.ptr()), item.value.ptr());
    }
  }
}

void Walker::visit_method(PyObject* method, const Context& context, const Name& name) {
  if (PyMethod_Check(method)) {
    visit_behind(PyMethod_GET_SELF(method), PyMethod_GET_FUNCTION(method), context);
    return visit_self(method, context, name);
  }
  PyObject* self = PyCFunction_GET_SELF(method);
  if (!self || PyModule_Check(self) || PyType_Check(self)) {
    if (context.own_mark) add_identity(method, {method}, context.mode, context, name);
    return;
  }
  if (PyArray_CheckExact(self) && context.mode == Mode::none)
    return visit_array(self, context, name);
  const char* member = reinterpret_cast<PyCFunctionObject*>(method)->m_ml->ml_name;
  visit_member(self, checked(PyUnicode_InternFromString(member)), context, name);
}

void Walker::visit_self(PyObject* method, const Context& context, const Name& name) {
  PyObject *function = PyMethod_GET_FUNCTION(method), *self = PyMethod_GET_SELF(method);
  const bool assigns =
      !context.assigned && !options_.only_marks && PyFunction_Check(function) &&
      type_rule(self)
          ->member(Py_TYPE(self), reinterpret_cast<PyFunctionObject*>(function)->func_name)
          .writes;
  visit(self, unreplaced(assigns ? context.written() : context), name);
}

void Walker::visit_callable(PyObject* callable, const Context& context, const Name& name) {
  static PyObject* const call = interned("__call__");
  const bool is_instance = PyType_HasFeature(Py_TYPE(callable), Py_TPFLAGS_HEAPTYPE) &&
                           !PyType_Check(callable) && PyCallable_Check(callable);
  if (is_instance) return visit_member(callable, call, context, name);
  visit(callable, context, name);
}

void Walker::visit_wrapped(PyObject* function, const CodeRule& rule, const Context& context,
                           size_t first, PyObject* given) {
  visit_function(function, context);
  if (!context.shallow && !rule.library) visit_defaults(function, rule, context, first, given);
}

// An object, of which the task uses a member that is not plain data: a method or a property.
void Walker::visit_member(PyObject* object, nb::handle member, Context context, const Name& name) {
  if (is_atom(object) || options_.only_marks) return;
  const MemberRule rule = type_rule(object)->member(Py_TYPE(object), member);
  if (rule.function.is_valid()) visit_behind(object, rule.function.ptr(), context);
  visit(object, unreplaced(rule.writes ? context.written() : context), name);
}

// The variables that a method names, and those of the object's other methods that it calls.
void Walker::visit_behind(PyObject* object, PyObject* method, const Context& context) {
  visit(method, named_by_code(context, context.reached), {});
  if (!PyFunction_Check(method) || options_.only_marks) return;
  const nb::object inner = wrapped_by(method);
  const auto rule =
      code_rule(inner.is_valid() && PyFunction_Check(inner.ptr()) ? inner.ptr() : method);
  if (!rule->positional || rule->parameters[0].methods.empty()) return;
  const std::pair key{Py_TYPE(object), method};
  if (std::ranges::find(methods_seen_, key) != methods_seen_.end()) return;
  methods_seen_.push_back(key);
  visit_methods(object, rule->parameters[0], context);
}

// Returns whether one of them may change its object.
bool Walker::visit_methods(PyObject* object, const CodeRule::Parameter& parameter,
                           const Context& context) {
  bool writes = false;
  for (const std::vector<nb::object>& path : parameter.methods) {
    nb::object owner = nb::borrow(object);
    for (size_t i = 0; i + 1 < path.size() && owner.is_valid(); ++i) {
      owner = own_attribute(owner.ptr(), path[i].ptr());
    }
    if (!owner.is_valid() || PyArray_CheckExact(owner.ptr()) || is_atom(owner.ptr())) continue;
    const auto type = type_rule(owner.ptr());
    if (type->library) continue;
    const MemberRule member = type->member(Py_TYPE(owner.ptr()), path.back());
    if (member.function.is_valid()) visit_behind(owner.ptr(), member.function.ptr(), context);
    writes |= member.writes;
  }
  return writes;
}

nb::object Walker::visit_argument(PyObject* value, Context context, const Name& name,
                                  PyObject* function, const CodeRule::Parameter& parameter) {
  context.assigned = parameter.written;
  if (PyArray_CheckExact(value) || (parameter.methods.empty() && !parameter.doubtful)) {
    return visit(value, context, name);
  }
  const bool is_marked = mode_of_mark(value) != Mode::none;
  const bool doubtful =
      visit_methods(is_marked ? value_of_mark(value) : value, parameter, context) ||
      parameter.doubtful;
  const size_t touches = reach_.touches.size(), watches = reach_.watches.size();
  const size_t late = reach_.late.size(), seen = seen_.size(), accesses = accesses_.size();
  const size_t writes = unmarked_writes_;
  nb::object replacement = visit(value, context, name);

  // The guess matters only for an unmarked object that its arrays do not make written anyway.
  const bool matters = doubtful && !is_marked && unmarked_writes_ == writes &&
                       reach_.touches.size() > touches &&
                       reach_.touches[touches].value.is(nb::handle(value)) &&
                       !reach_.touches[touches].is_view() && !call_.reductions.is_valid();
  if (!matters) return replacement;
  context.assigned =
      is_among(parameter.name.ptr(), nb::object(rule_in_call(function).attr("written")).ptr());
  if (context.assigned == parameter.written) return replacement;
  const auto cut = [](auto& items, size_t size) { items.erase(items.begin() + size, items.end()); };
  cut(reach_.touches, touches), cut(reach_.watches, watches), cut(reach_.late, late);
  cut(seen_, seen), cut(accesses_, accesses);
  seen_index_.clear();
  for (auto* indexes : {&with_grad_, &written_without_grad_}) {
    std::erase_if(*indexes, [&](size_t index) { return index >= touches; });
  }
  return visit(value, context, name);
}

// A function's rule, given this call's arguments. It is the task's own, or one that the task
// reaches.
nb::object Walker::rule_in_call(PyObject* function) const {
  const bool is_call = call_.args.is_valid();
  const auto [args, kwargs] = split_arguments(is_call ? call_.args : nb::tuple(), call_.kwnames);
  return nb::handle(hooks.rule_in_call)(nb::handle(function), or_none(call_.fn), args, kwargs);
}

void Walker::visit_variables(PyObject* function, const CodeRule& rule, const Context& context) {
  std::vector<Variable> in_call;
  const bool varies = rule.varies && !context.shallow;
  if (varies) in_call = read_variables(rule_in_call(function).attr("variables"));
  for (const Variable& variable : varies ? in_call : rule.variables) {
    follow(function, rule, variable,
           named_by_code(context, variable.cell < 0 ? Reached::global : Reached::closure));
  }
}

void Walker::follow(PyObject* function, const CodeRule& rule, const Variable& variable,
                    Context context) {
  using Effect = Variable::Effect;
  const Late::Of again = context.shallow ? Late::Of::stated : Late::Of::variables;
  nb::object value = read_variable(function, variable);
  Name name{variable.name};
  context.watched = !rule.library;

  // The variable itself, which a task may assign with `global` or `nonlocal`.
  const bool is_cell = variable.cell >= 0, rebinds = variable.effect == Effect::rebind;
  PyObject* place = is_cell ? PyTuple_GET_ITEM(PyFunction_GET_CLOSURE(function), variable.cell)
                            : PyFunction_GET_GLOBALS(function);
  const Identity identity{place, is_cell ? nullptr : variable.name.ptr()};
  if (!rule.library && (rebinds || !value.is_valid() || !is_definition(value.ptr()))) {
    add_identity(place, identity, rebinds && !context.shallow ? Mode::inout : Mode::in, context,
                 name);
    heed_writer(identity, again, function, context, name);
  }
  if (context.watched) {
    watch_value(is_cell ? Watch::Of::cell : Watch::Of::entry, place,
                is_cell ? nullptr : variable.name.ptr(), value.ptr(), identity, name);
  }
  if (!value.is_valid() || rebinds || (context.shallow && !is_definition(value.ptr()))) return;

  // Then the attributes that the code names, so that `grid.u` does not bring all of `grid`.
  const bool writes = variable.effect == Effect::write;
  for (const nb::object& attribute : variable.path) {
    PyObject* object = value.ptr();
    nb::object next = own_attribute(object, attribute.ptr());
    const bool is_namespace = PyModule_Check(object) || PyType_Check(object);
    if (!next.is_valid()) {
      if (!is_namespace)
        visit_member(object, attribute, writes ? context.written() : context, name);
      return;
    }
    if (!is_namespace || !is_definition(next.ptr())) {
      add_identity(object, {object}, Mode::in, context, name);
      heed_writer({object}, again, function, context, name);
    }
    name = {attribute, 0, add_name(name), Name::Step::attribute};
    if (context.watched && !PyType_Check(object)) {
      const bool in_slot = !is_namespace && slot_value(object, attribute.ptr()).is_valid();
      watch_value(in_slot ? Watch::Of::slot : Watch::Of::entry,
                  in_slot ? object : instance_dict(object).ptr(), attribute.ptr(), next.ptr(),
                  {object}, name);
    }
    value = std::move(next);
  }
  if (context.shallow && !is_definition(value.ptr())) return;
  if (writes && !context.shallow && is_definition(value.ptr())) {  // as in `config.steps = 1`
    add_identity(value.ptr(), {value.ptr()}, Mode::inout, context, name);
    heed_writer({value.ptr()}, again, function, context, name);
  }
  if (writes && !context.shallow &&
      PyFunction_Check(value.ptr())) {  // as in `buffer()[0] = 1`: it returns one of these
    const auto inner = code_rule(value.ptr());
    for (Variable each : inner->variables) {
      each.effect = Effect::write;
      const nb::object held = read_variable(value.ptr(), each);
      if (held.is_valid() && !is_definition(held.ptr())) follow(value.ptr(), *inner, each, context);
    }
  }
  visit_callable(value.ptr(), writes ? context.written() : context, name);
}

}  // namespace tensormap::bindings
