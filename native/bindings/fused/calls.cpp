// Calls: of ufuncs, of the NumPy functions that have a fused form, of helpers, and of all else.
#include <unordered_set>

#include "bindings/fused/backoff.h"
#include "bindings/fused/batch.h"
#include "bindings/fused/reduce.h"
#include "bindings/fused/store.h"
#include "bindings/fused/triage.h"
#include "kernels/fused/stages.h"

namespace tensormap::fused::python {
namespace {

// By identity, since hashing a callable could run the user's code. Filled once, at import.
auto& described = *new std::unordered_set<PyObject*>;  // _parallel/forms.py knows their arguments
auto& pure = *new std::unordered_set<PyObject*>;       // on numbers, they only compute

bool is_ufunc(nb::handle value) { return value.type().is(hooks.ufunc_type); }

bool is_described(nb::handle function) {
  PyObject* const object = function.ptr();
  if (is_ufunc(function) || described.contains(object)) return true;
  PyObject* const self = PyCFunction_Check(object) ? PyCFunction_GET_SELF(object) : nullptr;
  return self && is_ufunc(self);
}

bool is_pure_call(nb::handle function, Arguments arguments) {
  if (!pure.contains(function.ptr())) return false;
  const bool is_len =
      PyCFunction_Check(function.ptr()) &&
      !std::strcmp(reinterpret_cast<PyCFunctionObject*>(function.ptr())->m_ml->ml_name, "len");
  return std::ranges::all_of(arguments, [&](PyObject* value) {
    return is_number(value) ||
           (is_len && (is_array(value) || PyList_CheckExact(value) || PyTuple_CheckExact(value)));
  });
}

// Whether there is enough in the arguments to be worth a closer look.
bool has_work(Operation& operation, Arguments arguments) {
  std::array<PyObject*, kMostInputs> arrays;
  size_t count = 0;
  double product = 1;
  for (PyObject* value : arguments) {
    if (as_node(value)) return true;
    if (!is_array(value) || count == arrays.size()) continue;
    arrays[count++] = value;
    product *= static_cast<double>(size_of(as_array(value)));
  }
  if (count == 0) return false;
  if (operation.outer && operation.is_large(product)) return true;
  return triage(operation, {arrays.data(), count}, true) != Route::now;
}

std::vector<PyObject*> items_of(nb::handle tuple) {
  std::vector<PyObject*> items;
  for (nb::handle item : tuple) items.push_back(item.ptr());
  return items;
}

// The forms of _parallel/forms.py.
enum class Form { apply, convert, fill, reduce };

// Gives null if NumPy must do it.
nb::object fuse_call(Operation& operation, nb::handle function, Arguments arguments,
                     nb::handle keywords) {
  std::vector<nb::object> kept{nb::borrow(function)};
  for (PyObject* value : arguments) {
    const Node* const node = as_node(value);
    const bool needs_array = node && (node->result || node->mask || operation.outer);
    kept.push_back(needs_array ? materialize(value) : nb::borrow(value));
  }
  std::vector<PyObject*> values;
  for (const nb::object& value : kept) values.push_back(value.ptr());
  const size_t count = values.size() - (keywords ? PyTuple_GET_SIZE(keywords.ptr()) : 0);
  const nb::object form =
      checked(PyObject_Vectorcall(hooks.describe.ptr(), values.data(), count, keywords.ptr()));
  if (form.is_none()) return refuse(operation, "it has no fused form with these arguments");

  nb::object node;
  switch (static_cast<Form>(nb::cast<int>(form.attr("kind")))) {
    case Form::apply: {
      const nb::object applied = form[0], operands = form[1], out = form[2];
      if (!out.is_none()) {
        return apply_into(operation, applied, items_of(operands), as_array(out)) ? out
                                                                                 : nb::object();
      }
      node = apply_node(operation, applied, items_of(operands));
      // The form holds its operands, so their counts of references say nothing.
      for (size_t i = 0; node && i < as_node(node)->inputs.size(); ++i) {
        as_node(node)->inputs[i].temporary = as_node(as_node(node)->inputs[i].value);
      }
      break;
    }
    case Form::convert:
      node = convert_node(operation, nb::object(form[0]), nb::cast<int>(form[1]),
                          nb::cast<char>(form[2]));
      break;
    case Form::fill:
      return store(operation, as_array(nb::object(form[0])), nb::object(form[1])) ? nb::none()
                                                                                  : nb::object();
    case Form::reduce:
      return reduce(operation, form);
  }
  if (node) as_node(node)->written = {function, arguments, keywords};
  return node;
}

// A ufunc with only its inputs, which is the commonest call.
nb::object call_ufunc(Operation& operation, nb::handle ufunc, Arguments operands) {
  const Route route = triage(operation, operands);
  // Another library's loop may call Python.
  if (route == Route::now && pure.contains(ufunc.ptr())) {
    return checked(PyObject_Vectorcall(ufunc.ptr(), operands.data(), operands.size(), nullptr));
  }
  if (route == Route::fuse) {
    if (nb::object node = apply_node(operation, ufunc, operands)) {
      as_node(node)->written = {ufunc, operands};
      return node;
    }
  }
  return call_as_written(ufunc, operands);
}

constexpr int kHelperOperations = 30;  // what choosing a helper's form costs
// A call through here uses the C stack, and counts twice towards Python's limit of recursion.
constexpr int kDeepestHelper = 48;
constinit thread_local int helper_depth = 0;

nb::object call_helper(Operation& operation, nb::handle function, Arguments arguments,
                       nb::handle keywords) {
  if (helper_depth >= kDeepestHelper) return call_as_written(function, arguments, keywords);
  struct Depth {
    Depth() { ++helper_depth; }
    ~Depth() { --helper_depth; }
  } depth;
  operations_run += kHelperOperations;
  const bool bound = PyMethod_Check(function.ptr());
  bool large = false;
  for (PyObject* value : arguments) {
    large |= as_node(value) || (is_array(value) && size_of(as_array(value)) >= thresholds.elements);
    if (as_node(value)) materialize(value);
  }
  settle();
  nb::object twin =
      operation.twin_of(bound ? PyMethod_GET_FUNCTION(function.ptr()) : function, large);
  if (twin.is_none()) {
    if (large) operation.refuse(kUnknown);
    return call_as_written(function, arguments, keywords);
  }
  operation.helper.store(true, std::memory_order_relaxed);
  if (bound) twin = checked(PyMethod_New(twin.ptr(), PyMethod_GET_SELF(function.ptr())));
  return call_as_written(twin, arguments, keywords);
}

}  // namespace

void register_functions(nb::iterable described_functions, nb::iterable pure_functions) {
  for (nb::handle function : described_functions) described.insert(function.inc_ref().ptr());
  for (nb::handle function : pure_functions) pure.insert(function.inc_ref().ptr());
}

nb::object get_method(Operation& operation, nb::handle object) {
  if (is_array(object) || as_node(object)) {
    // Bound in a way that `call` can undo, and that takes a node.
    const nb::object method =
        nb::type_lookup(reinterpret_cast<PyObject*>(&PyArray_Type), operation.name);
    if (method && described.contains(method.ptr())) {
      return checked(PyMethod_New(method.ptr(), object.ptr()));
    }
  }
  return get_attribute(operation, object);
}

nb::object call(Operation& operation, nb::handle function, Arguments arguments,
                nb::handle keywords) {
  PyObject* const callee = function.ptr();
  PyObject* const inner = PyMethod_Check(callee) ? PyMethod_GET_FUNCTION(callee) : callee;
  if (PyFunction_Check(inner)) return call_helper(operation, function, arguments, keywords);
  if (inner != callee && described.contains(inner)) {
    std::vector<PyObject*> all{PyMethod_GET_SELF(callee)};
    all.insert(all.end(), arguments.begin(), arguments.end());
    return call(operation, inner, all, keywords);
  }
  if (is_ufunc(function) && !keywords && std::ssize(arguments) == input_count(function)) {
    return call_ufunc(operation, function, arguments);
  }
  if (!keywords && !Batch::idle() && is_pure_call(function, arguments)) {
    return checked(PyObject_Vectorcall(callee, arguments.data(), arguments.size(), nullptr));
  }
  const bool known = is_described(function);
  if (known && has_work(operation, arguments)) {
    if (nb::object result = fuse_call(operation, function, arguments, keywords)) return result;
  } else if (!pure.contains(callee) || known) {
    for (PyObject* value : arguments) {
      if (as_node(value) || (!is_number(value) && PyArray_Check(value))) {
        operation.refuse(!known ? kUnknown : is_array(value) ? kSmall : kOtherType);
      }
    }
  }
  return call_as_written(function, arguments, keywords);
}

}  // namespace tensormap::fused::python
