// The result of an array operation that has been checked but not computed.
//
// A node exists only on the interpreter's stack and inside other nodes: rewritten code turns it
// into an array before it is stored or passed on. Its shape, type and memory order are those that
// NumPy would have given the array. It also keeps the call that it stands for, so that NumPy can
// still be asked.
#pragma once

#include <vector>

#include "bindings/fused/operation.h"
#include "bindings/fused/rule.h"

namespace tensormap::fused::python {

inline constexpr int kMaskCost = 24;  // of packing or unpacking one element

struct Input {
  nb::object value;         // an array, a node or a number
  bool temporary = false;   // an array that nothing else refers to
  alignas(16) Item item{};  // a number, in the type that the operation takes
};

// A call as the user wrote it.
struct WrittenCall {
  nb::object function;
  std::vector<nb::object> arguments;
  nb::object keywords;

  WrittenCall() = default;
  WrittenCall(nb::handle callee, Arguments values, nb::handle names = {});
};

struct Node {
  enum class Kind : uint8_t {
    apply,    // `rule`, and then a cast if its output is not of the node's type
    convert,  // a copy or a cast
    select,   // inputs[1][inputs[0]]
  };

  PyObject_HEAD Kind kind = Kind::apply;
  Operation* operation = nullptr;  // a constant of the code that is running
  const Rule* rule = nullptr;
  std::vector<Input> inputs;
  WrittenCall written;  // no function: the operator of `operation`, on the inputs
  Layout layout;
  // If it is made of selected elements: their mask. `layout` then has the mask's shape.
  nb::handle mask;
  uint64_t sequence = 0;  // NumPy would have computed nodes in this order
  int count = 1;          // of the nodes in its tree
  int cost = 0;           // of its tree, for one element
  bool may_fail = false;  // a step in its tree may find that NumPy has to do it
  bool swapped = false;   // NumPy would have exchanged the operands
  nb::object result;      // once it has one, it is only that array

  nb::handle object() { return reinterpret_cast<PyObject*>(this); }
  int64_t work() const { return layout.shape.size() * cost; }
};

extern PyTypeObject* node_type;
void make_node_type(nb::module_ module);

inline Node* as_node(nb::handle value) {
  return Py_IS_TYPE(value.ptr(), node_type) ? reinterpret_cast<Node*>(value.ptr()) : nullptr;
}
// Null if it is not a node, or has a result.
inline Node* as_lazy(nb::handle value) {
  Node* const node = as_node(value);
  return node && !node->result ? node : nullptr;
}
// The array that it is or has as its result, or else null.
PyArrayObject* array_in(nb::handle value);
// Of an array that `refuse_source` accepts, or of a node.
Layout layout_in(nb::handle value);

// Each of these gives null, and tells `operation` why, if NumPy must do it. With `out`, the node
// has that array's type.
nb::object apply_node(Operation& operation, nb::handle function, Arguments operands,
                      PyArrayObject* out = nullptr);
nb::object convert_node(Operation& operation, nb::handle operand, int type, char order);
nb::object select_node(Operation& operation, nb::handle array, nb::handle mask);
// A node that stands for a new array, as a temporary.
nb::object finished_node(nb::object array);

// Whether two masks are sure to be equal.
bool same_value(nb::handle a, nb::handle b);

// NumPy computes `a + b` as `a += b` or `b += a` if that operand is a large temporary. It shows in
// the result's memory order, and in the rounding of a complex product. Gives the index, or -1.
int reused_operand(const Rule& rule, Arguments operands, std::span<const bool> temporary);

}  // namespace tensormap::fused::python
