// The walker, on what a function brings along: its object, defaults, closure variables and globals.
#include <algorithm>

#include "bindings/calls/walker.h"

namespace tensormap::bindings {
namespace {

// A method holds on to its object, so the task cannot be given another in its place.
Context unreplaced(Context context) {
  context.passed = false;
  return context;
}

bool is_among(PyObject* name, PyObject* names) {
  return names && PySequence_Contains(names, name) == 1;
}

// Whether a method or a property that the code takes from this parameter may change its object.
bool may_change(PyObject* object, const CodeRule::Parameter& parameter) {
  return std::ranges::any_of(parameter.methods, [&](const std::vector<nb::object>& path) {
    nb::object owner = nb::borrow(object);
    for (size_t i = 0; i + 1 < path.size() && owner.is_valid(); ++i) {
      owner = own_attribute(owner.ptr(), path[i].ptr());
    }
    if (!owner.is_valid() || PyArray_CheckExact(owner.ptr()) || is_atom(owner.ptr())) return false;
    const auto type = type_rule(owner.ptr());
    return !type->library && type->member(Py_TYPE(owner.ptr()), path.back()).writes;
  });
}

// Whether a closer look at the call could spare a variable its guessed effect. It cannot if all are
// numbers, as a closure's sizes are, or code that is only called.
bool has_data_variables(PyObject* function, const CodeRule& rule) {
  for (size_t index = 0; index < rule.variables.size(); ++index) {
    const Variable& variable = rule.variables[index];
    const nb::object value = read_variable(function, variable);
    if (!value.is_valid()) return true;
    if (is_atom(value.ptr())) continue;
    const bool is_called =
        variable.path.empty() &&
        std::ranges::any_of(rule.callees, [&](auto& callee) { return callee.first == index; });
    if (variable.effect != Effect::read || !(is_called || is_definition(value.ptr()))) return true;
  }
  return false;
}

bool is_package(PyObject* object) {
  static PyObject* const path = interned("__path__");
  return PyModule_Check(object) && dict_item(PyModule_GetDict(object), path).is_valid();
}

}  // namespace

void Walker::visit_function(PyObject* function, const Context& context) {
  if (options_.only_marks) return;
  const auto rule = code_rule(function);
  call_.hints |= rule->hints;
  note_code(function, rule);
  const auto* fields = reinterpret_cast<PyFunctionObject*>(function);
  const bool has_defaults = !rule->library && (fields->func_defaults || fields->func_kwdefaults);
  const nb::object wrapped = wrapped_by(function);
  if (rule->variables.empty() && !has_defaults && !wrapped.is_valid()) return;
  const Context inner = context.named_by_code(Reached::closure);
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
    visit(PyMethod_GET_FUNCTION(method), context.named_by_code(context.reached), {});
    return visit_self(method, context, name);
  }
  PyObject* self = PyCFunction_GET_SELF(method);
  if (is_definition(method)) {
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
  if (PyType_Check(self) && PyFunction_Check(function)) {
    visit_definitions(self, reinterpret_cast<PyFunctionObject*>(function)->func_name);
  }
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
  if (rule.function.is_valid())
    visit(rule.function.ptr(), context.named_by_code(context.reached), {});
  visit(object, unreplaced(rule.writes ? context.written() : context), name);
}

nb::object Walker::visit_argument(PyObject* value, Context context, const Name& name,
                                  PyObject* function, const CodeRule::Parameter& parameter) {
  const auto is_written_in_call = [&] {
    return is_among(parameter.name.ptr(), nb::object(rule_in_call(function).attr("written")).ptr());
  };
  context.assigned = parameter.written;
  if (is_namespace(value) && (parameter.doubtful ? is_written_in_call() : parameter.written)) {
    change_class(value, context);
  }
  if (PyArray_CheckExact(value) || (parameter.methods.empty() && !parameter.doubtful)) {
    return visit(value, context, name);
  }
  if (mode_of_mark(value) != Mode::none) return visit(value, context, name);
  if (!is_inert(value) && type_rule(value)->users) meet_value(value);  // so its touch comes first
  const size_t touches = reach_.touches.size(), watches = reach_.watches.size();
  const size_t late = reach_.late.size(), seen = seen_.size(), accesses = accesses_.size();
  const size_t spaces = spaces_.size(), code = code_.size(), data = data_.size();
  const size_t writes = unmarked_writes_;
  nb::object replacement = visit(value, context, name);

  // The guess matters only for an object that its arrays do not make written anyway.
  const bool matters = unmarked_writes_ == writes && reach_.touches.size() > touches &&
                       reach_.touches[touches].value.is(nb::handle(value)) &&
                       !reach_.touches[touches].is_view() && !call_.reductions.is_valid();
  if (!matters || !(parameter.doubtful || may_change(value, parameter))) return replacement;
  context.assigned = is_written_in_call();
  if (context.assigned == parameter.written) return replacement;
  const auto cut = [](auto& items, size_t size) { items.erase(items.begin() + size, items.end()); };
  cut(reach_.touches, touches), cut(reach_.watches, watches), cut(reach_.late, late);
  cut(seen_, seen), cut(accesses_, accesses);
  cut(spaces_, spaces), cut(code_, code), cut(data_, data);
  seen_index_.clear();
  last_type_ = nullptr;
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
  const bool varies = rule.varies && !context.shallow && has_data_variables(function, rule);
  if (varies) in_call = read_variables(rule_in_call(function).attr("variables"));
  for (const Variable& variable : varies ? in_call : rule.variables) {
    follow(function, rule, variable,
           context.named_by_code(variable.cell < 0 ? Reached::global : Reached::closure));
  }
}

void Walker::follow(PyObject* function, const CodeRule& rule, const Variable& variable,
                    Context context) {
  const bool is_import = variable.cell == Variable::kModule;
  nb::object value = read_variable(function, variable);
  if (variable.cell == Variable::kAnyGlobal) {
    return meet_limit(Reach::Limit::name, reinterpret_cast<PyFunctionObject*>(function)->func_name);
  }
  if (is_import && !value.is_valid()) return meet_limit(Reach::Limit::module, variable.name);
  const Again again{context.shallow ? Late::Of::stated : Late::Of::variables, function};
  Name name{variable.name};
  context.watched = !rule.library;

  // The variable itself, which a task may assign with `global` or `nonlocal`.
  const bool is_cell = variable.cell >= 0, rebinds = variable.effect == Effect::rebind;
  PyObject* place = is_cell ? PyTuple_GET_ITEM(PyFunction_GET_CLOSURE(function), variable.cell)
                            : PyFunction_GET_GLOBALS(function);
  const Identity identity{place, is_cell ? nullptr : variable.name.ptr()};
  const bool assigns = rebinds && variable.path.empty();
  if (!rule.library && (assigns || !value.is_valid() || !is_definition(value.ptr()))) {
    add_identity(place, identity, assigns && !context.shallow ? Mode::inout : Mode::in, context,
                 name);
    heed_writer(identity, again.of, function, context, name);
  }
  if (context.watched && !is_import) {
    watch_value(is_cell ? Watch::Of::cell : Watch::Of::entry, place,
                is_cell ? nullptr : variable.name.ptr(), value.ptr(), identity, name);
  }
  if (!value.is_valid() || (context.shallow && !is_definition(value.ptr()))) return;

  // Then the attributes that the code names, so that `grid.u` does not bring all of `grid`.
  const Effect effect = context.shallow ? Effect::read : variable.effect;
  for (const nb::object& attribute : variable.path) {
    PyObject* object = value.ptr();
    nb::object next = own_attribute(object, attribute.ptr());
    if (!is_namespace(object)) {
      if (!next.is_valid()) return visit_member(object, attribute, context.after(effect), name);
    } else if (!next.is_valid() && !implicit_members(object).is_valid()) {
      return;
    } else if (PyType_Check(object) && visit_definitions(object, attribute.ptr())) {
      // A function goes on, since the code may write what it returns.
      if (!PyFunction_Check(next.ptr()) || effect == Effect::read) return;
    }
    const bool is_assigned = effect == Effect::rebind && &attribute == &variable.path.back();
    take_attribute(object, attribute, next, is_assigned, again, context, name);
    if (!next.is_valid()) {
      if (is_import && !rebinds && is_package(object))
        meet_limit(Reach::Limit::module, reach_.spell(name));
      return;
    }
    value = std::move(next);
  }
  if (rebinds || (context.shallow && !is_definition(value.ptr()))) return;
  if (effect == Effect::write && is_definition(value.ptr())) {  // as in `config.steps = 1`
    add_identity(value.ptr(), {value.ptr()}, Mode::inout, context, name);
    heed_writer({value.ptr()}, again.of, function, context, name);
  }
  if (effect == Effect::write && PyFunction_Check(value.ptr())) {
    // As in `buffer()[0] = 1`: it returns one of these.
    const auto inner = code_rule(value.ptr());
    for (Variable each : inner->variables) {
      each.effect = Effect::write;
      const nb::object held = read_variable(value.ptr(), each);
      if (held.is_valid() && !is_definition(held.ptr())) follow(value.ptr(), *inner, each, context);
    }
  }
  // Where the code calls a class by name, its rule names the constructor too.
  if (PyType_Check(value.ptr())) return meet(value.ptr(), true);
  visit_callable(value.ptr(), context.after(effect), name);
}

// One step of a path. The task follows any earlier one that may assign the attribute, and `name`
// becomes the attribute's. `value` is no object if there is none yet.
void Walker::take_attribute(PyObject* object, nb::handle attribute, nb::handle value, bool rebinds,
                            const Again& again, Context& context, Name& name) {
  const auto follow_writer = [&](PyObject* holder, const Identity& identity, Mode mode) {
    add_identity(holder, identity, mode, context, name);
    heed_writer(identity, again.of, again.value, context, name);
  };
  const bool is_data = !is_namespace(object) || !value.is_valid() || !is_definition(value.ptr());
  nb::object owner = nb::borrow(object), entries;
  if (PyType_Check(object)) {  // any class up to the one that defines it may come to hide it
    for (const nb::handle base :
         nb::borrow<nb::tuple>(reinterpret_cast<PyTypeObject*>(object)->tp_mro)) {
      if (!implicit_members(base.ptr()).is_valid()) continue;
      if (is_data) follow_writer(base.ptr(), {base.ptr()}, Mode::in);
      owner = nb::borrow(base),
      entries = nb::borrow(reinterpret_cast<PyTypeObject*>(base.ptr())->tp_dict);
      if (dict_item(entries.ptr(), attribute.ptr()).is_valid()) break;
    }
  } else if (is_data) {
    follow_writer(object, {object}, Mode::in);
  }
  name = {nb::borrow(attribute), 0, add_name(name), Name::Step::attribute};
  if (PyModule_Check(object) && (is_data || rebinds)) {  // its own functions know it as a global
    PyObject* globals = PyModule_GetDict(object);
    const Name whole = std::exchange(name, {nb::borrow(attribute)});
    follow_writer(globals, {globals, attribute.ptr()}, rebinds ? Mode::inout : Mode::in);
    name = whole;
  }
  if (!context.watched || !value.is_valid()) return;
  const bool in_slot = !is_namespace(object) && slot_value(object, attribute.ptr()).is_valid();
  if (!entries.is_valid()) entries = in_slot ? owner : instance_dict(object);
  watch_value(in_slot ? Watch::Of::slot : Watch::Of::entry, entries.ptr(), attribute.ptr(),
              value.ptr(), {owner.ptr()}, name);
}

// With `touches=`, nothing that the walk cannot see matters.
void Walker::meet_limit(Reach::Limit limit, nb::handle name) {
  if (reach_.limit != Reach::Limit::none || call_.stated.is_valid()) return;
  reach_.limit = limit;
  reach_.limit_name = nb::borrow(name);
}

}  // namespace tensormap::bindings
