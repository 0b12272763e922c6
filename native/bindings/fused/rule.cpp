#include "bindings/fused/rule.h"

#define NO_IMPORT_UFUNC
#include <numpy/ufuncobject.h>

#include <map>

#include "bindings/fused/node.h"

namespace tensormap::fused::python {

Hooks hooks;

namespace {

uint64_t kind_of(PyObject* operand) {
  if (const Node* node = as_node(operand)) return 32 + node->layout.type;
  if (is_array(operand)) {
    return (PyArray_NDIM(as_array(operand)) ? 32 : 64) + PyArray_TYPE(as_array(operand));
  }
  if (PyBool_Check(operand)) return 1;
  if (PyLong_CheckExact(operand)) return 2;
  if (PyFloat_CheckExact(operand)) return 3;
  return PyComplex_CheckExact(operand) ? 4 : 96 + scalar_type(operand);
}

// NumPy's `**` calls another ufunc for some of these.
uint64_t kind_of_exponent(PyObject* exponent) {
  if (!is_number(exponent) || PyComplex_Check(exponent) ||
      PyTypeNum_ISCOMPLEX(scalar_type(exponent))) {
    return 0;
  }
  const double value = PyFloat_AsDouble(exponent);
  PyErr_Clear();  // an integer may be too large
  constexpr double kSpecial[] = {-1, 0, 0.5, 1, 2};
  return std::ranges::find(kSpecial, value) - kSpecial + 1;
}

Rule read_rule(nb::handle answer) {
  Rule rule;
  if (nb::isinstance<nb::str>(answer)) {
    rule.refusal = nb::borrow<nb::str>(answer).c_str();
    return rule;
  }
  const auto integer = [&](const char* name) { return nb::cast<int>(answer.attr(name)); };
  const auto flag = [&](const char* name) { return nb::cast<bool>(answer.attr(name)); };
  rule.name = nb::borrow<nb::str>(answer.attr("name")).c_str();
  if (const nb::object ufunc = answer.attr("ufunc"); !ufunc.is_none()) {
    const auto* const table = reinterpret_cast<PyUFuncObject*>(ufunc.ptr());
    const int index = integer("loop");
    rule.loop = {reinterpret_cast<LoopFunction>(table->functions[index]),
                 table->data ? table->data[index] : nullptr};
    if (!rule.loop.function) rule.refusal = "NumPy does not publish this loop of " + rule.name;
  }
  for (nb::handle type : answer.attr("inputs")) rule.inputs[rule.arity++] = nb::cast<int>(type);
  rule.output = integer("output");
  rule.cost = integer("cost");
  rule.arithmetic = static_cast<Arithmetic>(integer("arithmetic"));
  rule.sensitive = flag("sensitive");
  rule.needs_dense = flag("needs_dense");
  rule.has_scalar_path = flag("has_scalar_path");
  rule.needs_natural_exponent = flag("needs_natural_exponent");
  rule.foreign = flag("foreign");
  rule.watch_zeros = flag("watch_zeros");
  rule.quiet = flag("quiet");
  rule.reuses = {flag("reuses_left"), flag("reuses_right")};
  return rule;
}

nb::ft_mutex mutex;
auto& rules = *new std::map<std::pair<PyObject*, uint64_t>, Rule>;

}  // namespace

int input_count(nb::handle ufunc) { return reinterpret_cast<PyUFuncObject*>(ufunc.ptr())->nin; }

const Rule& rule_for(nb::handle function, std::span<PyObject* const> operands) {
  std::pair<PyObject*, uint64_t> key{function.ptr(), 0};
  for (PyObject* operand : operands) key.second = key.second << 8 | kind_of(operand);
  if (function.is(hooks.power)) key.second = key.second << 8 | kind_of_exponent(operands[1]);
  {
    nb::ft_lock_guard guard(mutex);
    if (const auto found = rules.find(key); found != rules.end()) return found->second;
  }
  nb::list listed;
  for (PyObject* operand : operands) listed.append(nb::handle(operand));
  const nb::object answer = hooks.rule(function, listed);
  if (answer.is_none()) {  // not kept, since such functions may come and go
    static const Rule unknown{
        .refusal = "only the ufuncs of NumPy and SciPy are fused", .name = "", .loop = {}};
    return unknown;
  }
  Rule rule = read_rule(answer);
  function.inc_ref();
  nb::ft_lock_guard guard(mutex);
  return rules.try_emplace(key, std::move(rule)).first->second;
}

}  // namespace tensormap::fused::python
