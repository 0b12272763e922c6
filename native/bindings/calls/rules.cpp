#include "bindings/calls/rules.h"

#include <mutex>

#include "bindings/layout/read_view.h"

namespace tensormap::bindings {

Hooks hooks;

namespace {

// Rules by the address of a type or a code object, dropped when that object dies.
template <class Rule>
class RuleTable {
 public:
  std::shared_ptr<const Rule> find(void* key) {
    std::lock_guard guard(lock_);
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : found->second.rule;
  }

  std::shared_ptr<const Rule> store(nb::handle key, Rule rule) {
    const auto on_death = [this, address = key.ptr()](nb::handle) { erase(address); };
    Entry entry{std::make_shared<const Rule>(std::move(rule)),
                nb::weakref(key, nb::cpp_function(on_death))};
    const auto stored = entry.rule;
    std::lock_guard guard(lock_);
    std::swap(entries_[key.ptr()], entry);
    return stored;
  }

  void clear() {
    decltype(entries_) dropped;
    std::lock_guard guard(lock_);
    dropped.swap(entries_);
  }

 private:
  struct Entry {
    std::shared_ptr<const Rule> rule;
    nb::object weak;
  };

  void erase(void* key) {
    typename decltype(entries_)::node_type dropped;
    std::lock_guard guard(lock_);
    dropped = entries_.extract(key);
  }

  TableLock lock_;
  std::unordered_map<void*, Entry> entries_;
};

// Never destroyed: they hold Python objects.
auto& type_rules = *new RuleTable<TypeRule>;
auto& code_rules = *new RuleTable<CodeRule>;
auto& namespace_rules = *new RuleTable<nb::object>;
TableLock members_lock;
PyObject *implicit_members_hook = nullptr, *wrapped_name = nullptr;

bool flag(nb::handle rule, const char* name) { return nb::cast<bool>(rule.attr(name)); }

std::vector<nb::object> objects_of(nb::handle items) {
  std::vector<nb::object> objects;
  for (const nb::handle item : items) objects.push_back(nb::borrow(item));
  return objects;
}

CodeRule read_code_rule(nb::handle given) {
  CodeRule rule{read_variables(given.attr("variables")),
                {},
                {},
                nb::cast<size_t>(given.attr("positional")),
                flag(given, "rest_written"),
                flag(given, "more_written"),
                flag(given, "library"),
                nb::cast<uint8_t>(given.attr("hints")),
                flag(given, "varies"),
                {},
                flag(given, "guesses")};
  for (const nb::handle each : given.attr("attributes")) {
    rule.attributes.push_back({each[0], static_cast<Effect>(nb::cast<int>(each[1])),
                               nb::cast<bool>(each[2]), nb::cast<bool>(each[3])});
  }
  for (const nb::handle each : given.attr("callees")) {
    rule.callees.emplace_back(nb::cast<size_t>(each), nb::object());
  }
  for (const nb::handle each : given.attr("parameters")) {
    rule.parameters.push_back({each[0], nb::cast<bool>(each[1]), nb::cast<bool>(each[2]), {}});
    for (const nb::handle path : each[3])
      rule.parameters.back().methods.push_back(objects_of(path));
  }
  return rule;
}

PyObject* code_behind(nb::object value) {
  for (int i = 0; i < kMostWrappers && value.is_valid() && PyFunction_Check(value.ptr()); ++i) {
    nb::object inner = wrapped_by(value.ptr());
    if (!inner.is_valid()) return PyFunction_GET_CODE(value.ptr());
    value = std::move(inner);
  }
  return Py_None;
}

PyObject* code_called(PyObject* function, const Variable& variable) {
  nb::object value = read_variable(function, variable);
  if (!value.is_valid()) return Py_False;  // unlike None, so that its coming is noticed
  for (const nb::object& name : variable.path) {
    if (value.is_valid()) value = own_attribute(value.ptr(), name.ptr());
  }
  return code_behind(std::move(value));
}

// Closures share their code, but one may call a helper that writes where another's only reads.
bool calls_the_same(PyObject* function, const CodeRule& rule) {
  for (const auto& [index, code] : rule.callees) {
    if (code_called(function, rule.variables[index]) != code.ptr()) return false;
  }
  return true;
}

}  // namespace

std::shared_ptr<const TypeRule> type_rule(PyObject* instance) {
  if (auto known = type_rules.find(Py_TYPE(instance))) return known;
  const nb::handle type = nb::handle(instance).type();
  const bool has_memory = PyObject_CheckBuffer(instance) || as_described(instance);
  const nb::object rule = nb::handle(hooks.type_rule)(type, has_memory);
  const nb::object parts = rule.attr("parts");
  return type_rules.store(
      type, {static_cast<Kind>(nb::cast<int>(rule.attr("kind"))), flag(rule, "stateful"),
             flag(rule, "frozen"), flag(rule, "library"), flag(rule, "has_dict"),
             objects_of(rule.attr("slots")), parts.is_none() ? nb::object() : parts,
             flag(rule, "users"), flag(rule, "plain")});
}

std::shared_ptr<const CodeRule> code_rule(PyObject* function) {
  PyObject* code = PyFunction_GET_CODE(function);
  if (auto known = code_rules.find(code); known && calls_the_same(function, *known)) return known;
  CodeRule rule = read_code_rule(nb::handle(hooks.code_rule)(nb::handle(function)));
  for (auto& [index, callee] : rule.callees) {
    callee = nb::borrow(code_called(function, rule.variables.at(index)));
  }
  return code_rules.store(code, std::move(rule));
}

nb::object implicit_members(PyObject* space) {
  auto known = namespace_rules.find(space);
  if (!known)
    known = namespace_rules.store(space, nb::handle(implicit_members_hook)(nb::handle(space)));
  return known->is_none() ? nb::object() : *known;
}

MemberRule TypeRule::member(PyTypeObject* type, nb::handle name) const {
  std::unique_lock guard(members_lock);
  auto found = members.find(name.ptr());
  if (found == members.end()) {
    guard.unlock();
    const nb::object rule = nb::handle(hooks.member_rule)(nb::handle(&type->ob_base.ob_base), name);
    KnownMember fresh{nb::borrow(name), nb::cast<bool>(rule[0]), {}};
    if (const nb::object function = rule[1]; !function.is_none()) {
      fresh.weak_function = nb::weakref(function);
    }
    guard.lock();
    found = members.try_emplace(name.ptr(), fresh).first;
  }
  const KnownMember& known = found->second;  // entries never move or go
  guard.unlock();
  if (!known.weak_function.is_valid()) return {known.writes, {}};
  return {known.writes, weak_target(known.weak_function)};
}

const CodeRule::Parameter* CodeRule::find(PyObject* name) const {
  for (const Parameter& parameter : parameters) {
    if (parameter.name.ptr() == name) return &parameter;
  }
  for (const Parameter& parameter : parameters) {  // a name that was not interned
    if (PyUnicode_Compare(parameter.name.ptr(), name) == 0) return &parameter;
  }
  return nullptr;
}

std::vector<Variable> read_variables(nb::handle given) {
  std::vector<Variable> variables;
  for (const nb::handle each : given) {
    variables.push_back({nb::cast<int>(each[0]), each[1], objects_of(each[2]),
                         static_cast<Effect>(nb::cast<int>(each[3]))});
  }
  return variables;
}

nb::object wrapped_by(PyObject* function) {
  PyObject* attributes = reinterpret_cast<PyFunctionObject*>(function)->func_dict;
  return attributes ? dict_item(attributes, wrapped_name) : nb::object();
}

nb::object read_variable(PyObject* function, const Variable& variable) {
  if (variable.cell == Variable::kModule)
    return dict_item(PyImport_GetModuleDict(), variable.name.ptr());
  if (variable.cell < 0) return dict_item(PyFunction_GET_GLOBALS(function), variable.name.ptr());
  return cell_value(PyTuple_GET_ITEM(PyFunction_GET_CLOSURE(function), variable.cell));
}

nb::object own_attribute(PyObject* object, PyObject* name) {
  if (is_namespace(object)) {
    if (!implicit_members(object).is_valid()) return {};
    return PyType_Check(object) ? nb::type_lookup(nb::handle(object), nb::handle(name))
                                : dict_item(PyModule_GetDict(object), name);
  }
  if (is_atom(object) || PyArray_CheckExact(object)) return {};
  if (PyFunction_Check(object)) {
    PyObject* attributes = reinterpret_cast<PyFunctionObject*>(object)->func_dict;
    return attributes ? dict_item(attributes, name) : nb::object();
  }
  const auto rule = type_rule(object);
  if (rule->kind != Kind::object) return {};
  if (!rule->slots.empty()) {
    if (nb::object value = slot_value(object, name); value.is_valid()) return value;
  }
  return rule->has_dict ? dict_item(instance_dict(object).ptr(), name) : nb::object();
}

bool is_definition(PyObject* value) {
  if (PyCFunction_Check(value)) {  // unless it is a method, such as a list's `append`
    PyObject* self = PyCFunction_GET_SELF(value);
    return !self || is_namespace(self);
  }
  return PyFunction_Check(value) || is_namespace(value);
}

void bind_rules(nb::module_ module) {
  wrapped_name = interned("__wrapped__");
  module.def("set_hooks", [](nb::kwargs given) {
    const auto take = [&](const char* name) { return nb::object(given[name]).release().ptr(); };
    hooks = {take("type_rule"),    take("code_rule"),      take("member_rule"),
             take("rule_in_call"), take("with_items"),     take("with_defaults"),
             take("open_partial"), take("derived_type"),   take("reduction"),
             take("leaves_of"),    take("interface_view"), take("part_memory_type")};
    implicit_members_hook = take("implicit_members");
  });
  module.def("forget_rules", [] {
    type_rules.clear();
    code_rules.clear();
    namespace_rules.clear();
  });
}

}  // namespace tensormap::bindings
