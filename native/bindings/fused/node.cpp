#include "bindings/fused/node.h"

#include "bindings/fused/batch.h"
#include "bindings/fused/memory_order.h"
#include "bindings/fused/store.h"

namespace tensormap::fused::python {

PyTypeObject* node_type;

namespace {

constexpr int kLargestTree = 64;
constexpr int kHalfCastCost = 64;
constexpr int64_t kReusedFrom = 256 << 10;   // bytes: NumPy's threshold
constexpr int64_t kLongestStride = 1 << 20;  // beyond which NumPy's vector loops may give up
constexpr int64_t kMostElements = int64_t{1} << 44;
constexpr char kStrides[] = "the last bits of NumPy's loop may depend on these strides";

nb::object new_node(Operation* operation, Node::Kind kind) {
  void* const memory = PyObject_Malloc(sizeof(Node));
  if (!memory) throw std::bad_alloc();
  Node* const node = new (memory) Node;
  node->kind = kind;
  node->operation = operation;
  return nb::steal(PyObject_Init(node->object().ptr(), node_type));
}

void deallocate(PyObject* object) {
  Node* const node = as_node(object);
  Batch::current().remove_root(node);
  node->~Node();
  PyObject_Free(object);
  Py_DECREF(node_type);
}

const char* refuse_operand(nb::handle operand) {
  if (is_array(operand)) return refuse_source(as_array(operand));
  return as_node(operand) || is_number(operand) ? nullptr : kOtherType;
}

// Takes over the inputs that are nodes. One that would be computed many times over, because it is
// broadcast, gets an array of its own.
void adopt_inputs(Node& node, int cost) {
  Batch& batch = Batch::current();
  node.cost = cost;
  for (Input& input : node.inputs) {
    Node* const child = as_lazy(input.value);
    if (PyArrayObject* const array = array_in(input.value)) {
      node.cost += cost_of_walk(layout_of(array), node.layout);
    }
    if (!child) continue;
    if (!child->mask && (child->layout.shape.size() < node.layout.shape.size() ||
                         node.count + child->count > kLargestTree)) {
      materialize(input.value);
      continue;
    }
    batch.remove_root(child);
    node.count += child->count;
    node.cost += child->cost;
    node.may_fail |= child->may_fail;
  }
  batch.add_root(&node);
}

// Selected elements combine only with numbers, and with others that the same mask selected.
bool find_mask(Node& node, Arguments operands) {
  int selected = 0, arrays = 0;
  for (PyObject* operand : operands) {
    if (is_number(operand)) continue;
    ++arrays;
    const Node* const child = as_lazy(operand);
    if (!child || !child->mask) continue;
    if (child->count >= kLargestTree || (node.mask && !same_value(node.mask, child->mask))) {
      return false;
    }
    node.mask = child->mask;
    ++selected;
  }
  return selected == 0 || selected == arrays;
}

// Whether NumPy's loop takes the same path for `layout` as for adjacent elements.
bool takes_usual_path(const Rule& rule, const Layout& layout, const Layout& result, bool first) {
  if (layout.shape.ndim == 0) return !rule.needs_dense;
  const Extents strides = strides_over(layout, result.shape);
  int64_t smallest = INT64_MAX;
  for (int axis = 0; axis < result.shape.ndim; ++axis) {
    if (result.shape[axis] == 1) continue;
    if (strides[axis] < 0 || (strides[axis] == 0 && rule.has_scalar_path && !first)) return false;
    if (rule.needs_dense && strides[axis] * itemsize_of(result.type) !=
                                result.strides[axis] * itemsize_of(layout.type)) {
      return false;
    }
    smallest = std::min(smallest, strides[axis]);
  }
  return smallest < kLongestStride;
}

// The same, for the array that a loop writes.
bool writes_by_usual_path(const Node& node, PyArrayObject* out) {
  const Layout target = layout_of(out);
  for (const Input& input : node.inputs) {
    if (is_number(input.value)) continue;
    const Layout source = layout_in(input.value);
    const Layout both[] = {source, target};
    // With every operand in one order, the innermost axis is the target's.
    if (iteration_order(target.shape, both) != order_of(target)) {
      return false;
    }
    PyArrayObject* const array = array_in(input.value);
    if (!array || (PyArray_DATA(array) == PyArray_DATA(out) && source == target)) continue;
    Bounds near = bounds_of(array);
    --near.low, ++near.high;
    if (near.meets(bounds_of(out))) return false;
  }
  bool adjacent = false;
  for (int axis = 0; axis < target.shape.ndim; ++axis) {
    adjacent |= target.shape[axis] > 1 && target.strides[axis] == itemsize_of(target.type);
  }
  return adjacent && takes_usual_path(*node.rule, target, node.layout, true);
}

const char* refuse_strides(const Node& node, PyArrayObject* out) {
  const Rule& rule = *node.rule;
  if (!rule.sensitive) return nullptr;
  if (node.layout.shape.size() < 2) return kSmall;
  for (int i = 0; i < rule.arity; ++i) {
    const nb::handle value = node.inputs[i].value;
    if (is_number(value)) continue;
    // How many are selected, and so which path NumPy takes, is not known yet.
    if (node.mask && i > 0 && (rule.has_scalar_path || rule.reuses[1])) return kStrides;
    if (!node.mask && !takes_usual_path(rule, layout_in(value), node.layout, i == 0))
      return kStrides;
  }
  return out && !writes_by_usual_path(node, out) ? kStrides : nullptr;
}

bool is_natural(nb::handle exponent) {
  if (is_number(exponent)) return !(exponent < nb::int_(0));
  const int type = layout_in(exponent).type;
  return PyTypeNum_ISUNSIGNED(type) || type == NPY_BOOL;
}

}  // namespace

WrittenCall::WrittenCall(nb::handle callee, Arguments values, nb::handle names)
    : function(nb::borrow(callee)), keywords(nb::borrow(names)) {
  arguments.reserve(values.size());
  for (PyObject* value : values) arguments.push_back(nb::borrow(value));
}

PyArrayObject* array_in(nb::handle value) {
  if (const Node* node = as_node(value)) return as_array(node->result);
  return is_array(value) ? as_array(value) : nullptr;
}

Layout layout_in(nb::handle value) {
  const Node* const node = as_lazy(value);
  return node ? node->layout : layout_of(array_in(value));
}

int reused_operand(const Rule& rule, Arguments operands, std::span<const bool> temporary) {
  for (int i = 0; i < 2; ++i) {
    if (!rule.reuses[i] || !temporary[i]) continue;
    const Layout layout = layout_in(operands[i]);
    if (layout.shape.size() * itemsize_of(layout.type) < kReusedFrom) continue;
    if (is_number(operands[1 - i])) return i;
    const Shape other = layout_in(operands[1 - i]).shape;
    if (other.ndim == 0 || other == layout.shape) return i;
  }
  return -1;
}

nb::object apply_node(Operation& operation, nb::handle function, Arguments operands,
                      PyArrayObject* out) {
  if (operands.size() > kMostInputs) return refuse(operation, kUnknown);
  std::array<bool, kMostInputs> temporary{};
  for (size_t i = 0; i < operands.size(); ++i) {
    if (const char* const reason = refuse_operand(operands[i])) return refuse(operation, reason);
    temporary[i] = as_node(operands[i]) || is_temporary(operands[i]);
  }
  const Rule& rule = rule_for(function, operands);
  if (!rule.refusal.empty()) return refuse(operation, rule.refusal.c_str());
  if (rule.needs_natural_exponent && !is_natural(operands[1])) {
    return refuse(operation, "an integer's exponent may be negative, which NumPy refuses");
  }

  nb::object object = new_node(&operation, Node::Kind::apply);
  Node& node = *as_node(object);
  node.rule = &rule;
  node.may_fail = rule.foreign || rule.watch_zeros;
  if (!find_mask(node, operands)) return refuse(operation, "its operands have different masks");
  node.inputs.resize(operands.size());
  std::array<Layout, kMostInputs> layouts;
  size_t arrays = 0;
  Shape shape;
  bool casts = !rule.loop.function;
  for (int i = 0; i < std::ssize(operands); ++i) {
    Input& input = node.inputs[i];
    input.value = nb::borrow(operands[i]);
    input.temporary = temporary[i];
    if (i >= rule.arity) continue;
    if (is_number(input.value)) {
      if (convert_number(input.value, rule.inputs[i], input.item)) continue;
      return refuse(operation, "a number does not fit the type of its array");
    }
    const Layout& layout = layouts[arrays++] = layout_in(input.value);
    if (!broadcast(shape, layout.shape)) return refuse(operation, "its shapes do not broadcast");
    if (same_type(layout.type, rule.inputs[i])) continue;
    if (!always_casts(layout.type, rule.inputs[i])) return refuse(operation, kCast);
    casts |= layout.shape.ndim > 0;
  }
  double size = 1;
  for (int axis = 0; axis < shape.ndim; ++axis) size *= static_cast<double>(shape[axis]);
  if (shape.ndim == 0 || size == 0) return refuse(operation, kSmall);
  if (size > kMostElements) return refuse(operation, "its result is too large");

  const int reused = out || node.mask ? -1 : reused_operand(rule, operands, temporary);
  if (reused >= 0 && !same_type(layout_in(operands[reused]).type, rule.output)) {
    return refuse(operation, "NumPy refuses these types in a temporary");
  }
  node.layout = reused >= 0 ? layout_in(operands[reused])
                            : result_layout(shape, rule.output, {layouts.data(), arrays}, casts);
  if (out) {
    const int type = PyArray_TYPE(out);
    if (shape != layout_of(out).shape) return refuse(operation, "its target has another shape");
    const nb::object from =
        nb::steal(reinterpret_cast<PyObject*>(PyArray_DescrFromType(rule.output)));
    if (!PyArray_CanCastTypeTo(reinterpret_cast<PyArray_Descr*>(from.ptr()), PyArray_DESCR(out),
                               NPY_SAME_KIND_CASTING)) {
      return refuse(operation, "its result cannot be cast to its target's dtype");
    }
    node.layout = copy_layout(layout_of(out), type, 'K');
  }
  if (const char* const reason = refuse_strides(node, out)) return refuse(operation, reason);
  node.swapped = reused == 1;
  adopt_inputs(node, rule.cost);
  return object;
}

nb::object convert_node(Operation& operation, nb::handle operand, int type, char order) {
  if (const char* const reason = refuse_operand(operand)) return refuse(operation, reason);
  const Layout source = layout_in(operand);
  if (source.shape.ndim == 0 || source.shape.size() == 0) return refuse(operation, kSmall);
  if (!same_type(source.type, type) && !cast_between(source.type, type)) {
    return refuse(operation, kCast);
  }
  nb::object object = new_node(&operation, Node::Kind::convert);
  Node& node = *as_node(object);
  node.inputs.push_back({nb::borrow(operand)});
  node.layout = copy_layout(source, type, order);
  node.may_fail = !always_casts(source.type, type);
  const bool in_software = (type == NPY_HALF) != (source.type == NPY_HALF);
  const auto widest = static_cast<int>(std::max(itemsize_of(type), itemsize_of(source.type)));
  adopt_inputs(node, in_software ? kHalfCastCost : widest);
  return object;
}

nb::object select_node(Operation& operation, nb::handle array, nb::handle mask) {
  nb::object object = new_node(&operation, Node::Kind::select);
  Node& node = *as_node(object);
  node.inputs = {{nb::borrow(mask)}, {nb::borrow(array)}};
  node.layout = layout_of(as_array(array));
  node.mask = mask;
  adopt_inputs(node, kMaskCost);
  return object;
}

nb::object finished_node(nb::object array) {
  nb::object object = new_node(nullptr, Node::Kind::convert);
  as_node(object)->layout = layout_of(as_array(array));
  as_node(object)->result = std::move(array);
  return object;
}

bool same_value(nb::handle a, nb::handle b) {
  const Node *const x = as_lazy(a), *const y = as_lazy(b);
  if (!x || !y) {
    PyArrayObject *const p = array_in(a), *const q = array_in(b);
    return p && q && PyArray_DATA(p) == PyArray_DATA(q) && layout_of(p) == layout_of(q);
  }
  const auto same_input = [](const Input& p, const Input& q) {
    return is_number(p.value) && is_number(q.value) ? p.item == q.item
                                                    : same_value(p.value, q.value);
  };
  return x->kind == y->kind && x->rule == y->rule && x->layout == y->layout &&
         x->swapped == y->swapped && std::ranges::equal(x->inputs, y->inputs, same_input);
}

void make_node_type(nb::module_ module) {
  // What _parallel/rules.py and forms.py ask of an array.
  static PyGetSetDef attributes[] = {
      {"dtype",
       [](PyObject* self, void*) {
         return reinterpret_cast<PyObject*>(PyArray_DescrFromType(as_node(self)->layout.type));
       },
       nullptr, nullptr, nullptr},
      {"ndim",
       [](PyObject* self, void*) { return PyLong_FromLong(as_node(self)->layout.shape.ndim); },
       nullptr, nullptr, nullptr},
      {"shape",
       [](PyObject* self, void*) {
         const Shape& shape = as_node(self)->layout.shape;
         std::array<npy_intp, kMostAxes> extents;
         std::ranges::copy(shape.extents, extents.begin());
         return PyArray_IntTupleFromIntp(shape.ndim, extents.data());
       },
       nullptr, nullptr, nullptr},
      {}};
  static PyType_Slot slots[] = {
      {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)}, {Py_tp_getset, attributes}, {}};
  static PyType_Spec spec = {"tensormap._native.fused.Node", sizeof(Node), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  const nb::handle type = checked(PyType_FromSpec(&spec)).release();
  node_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  module.attr("Node") = type;
}

}  // namespace tensormap::fused::python
