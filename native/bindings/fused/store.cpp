#include "bindings/fused/store.h"

#include "bindings/fused/lowering.h"
#include "kernels/fused/stages.h"

namespace tensormap::fused::python {
namespace {

constexpr int kMaskPasses = 2;  // more than a plain assignment makes: NumPy counts, then searches

void finish(Node& node, nb::object array) {
  Batch::current().remove_root(&node);
  node.result = std::move(array);
  node.layout.type = PyArray_TYPE(as_array(node.result));
  node.mask = {};
  node.written = {};
  node.inputs.clear();
}

// Lets NumPy compute the tree, one operation at a time.
void replay(Node& node, const char* reason) {
  Batch::current().remove_root(&node);
  node.operation->refuse(reason);
  if (reason == kSmall) node.operation->refuse_size(node.layout.shape.size());
  std::vector<PyObject*> values;
  std::array<bool, kMostInputs> temporary{};
  for (const Input& input : node.inputs) {
    Node* const child = as_lazy(input.value);
    if (child && (child->mask || reason == kRepeated || reason == kSmall)) replay(*child, reason);
    temporary[values.size()] = input.temporary;
    values.push_back(input.value.ptr());
  }
  if (node.kind == Node::Kind::select) {
    const nb::object mask = materialize(values[0]);
    Batch::current().run();
    return finish(node, checked(PyObject_GetItem(values[1], mask.ptr())));
  }
  if (!node.written.function) {
    return finish(node, operate_as_written(*node.operation, values, temporary));
  }
  values.clear();
  for (const nb::object& argument : node.written.arguments) values.push_back(argument.ptr());
  finish(node, call_as_written(node.written.function, values, node.written.keywords));
}

// A temporary among the leaves that can take the result.
nb::object find_spare(const Node& node, const Layout& layout) {
  for (const Input& input : node.inputs) {
    if (const Node* child = as_lazy(input.value)) {
      if (nb::object spare = find_spare(*child, layout)) return spare;
    } else if (input.temporary) {
      PyArrayObject* const array = array_in(input.value);
      if (owns_memory(reinterpret_cast<PyObject*>(array)) && !has_weak_references(array) &&
          layout_of(array) == layout) {
        return nb::borrow(reinterpret_cast<PyObject*>(array));
      }
    }
  }
  return {};
}

// Gives the node a new array. False if the outcome had to be checked, and was not to be trusted.
bool compute(Node& node, const Conditions& conditions) {
  Batch& batch = Batch::current();
  batch.remove_root(&node);
  const bool checks = conditions.strict || node.may_fail;
  if (checks) batch.run();
  nb::object array = checks ? nb::object() : find_spare(node, node.layout);
  if (!array) array = batch.allocate(node.layout);
  Lowering lowering(*node.operation, node.layout.shape, order_of(node.layout));
  lowering.set_work(node.cost, node.count);
  const Value result = lowering.lower({nb::borrow(node.object())}, node.layout.type, -1);
  lowering.record(result, as_array(array), conditions);
  if (checks && !batch.run_checked()) return false;
  finish(node, std::move(array));
  batch.run_if_due();
  return true;
}

// Gives every node but these its array, since what follows may change their operands.
void materialize_others(nb::handle value = {}, nb::handle mask = {}) {
  Batch& batch = Batch::current();
  for (const nb::handle own : {value, mask}) {
    if (own && as_node(own)) batch.remove_root(as_node(own));
  }
  while (Node* const root = batch.oldest_root()) materialize(root->object());
}

nb::object copy_of(Operation& operation, PyArrayObject* array, const Conditions& conditions) {
  const Layout layout = copy_layout(layout_of(array), PyArray_TYPE(array), 'K');
  const Input source{nb::borrow(reinterpret_cast<PyObject*>(array))};
  nb::object copy = Batch::current().allocate(layout);
  Lowering lowering(operation, layout.shape, order_of(layout));
  lowering.set_work(static_cast<int>(itemsize_of(layout.type)), 1);
  lowering.record(lowering.lower(source, layout.type, -1), as_array(copy), conditions);
  return copy;
}

// The sources that the statement would overwrite before it has read them.
std::vector<size_t> find_overlaps(Lowering& lowering, PyArrayObject* target) {
  const Statement& statement = lowering.statement();
  const Operand written = lowering.operand_of(target);
  PyObject* const owner = owner_of(target);
  std::vector<size_t> found;
  for (size_t i = 0; i < statement.sources.size(); ++i) {
    const Operand& source = statement.sources[i];
    PyObject* const other = owner_of(as_array(lowering.arrays()[i]));
    // Two mappings of one file share bytes at different addresses.
    const bool unknown = other != owner && !owns_memory(owner) && !owns_memory(other);
    if (source != written && (unknown || share_bytes(source, written, statement.shape))) {
      found.push_back(i);
    }
  }
  return found;
}

const char* refuse_value(const Layout& target, Input& input, nb::handle mask) {
  if (is_number(input.value)) {
    return convert_number(input.value, target.type, input.item) ? nullptr : kCast;
  }
  if (is_array(input.value)) {
    if (const char* const reason = refuse_source(as_array(input.value))) return reason;
  } else if (!as_node(input.value)) {
    return kOtherType;
  }
  const Layout source = layout_in(input.value);
  const Node* const node = as_lazy(input.value);
  const nb::handle selected = node ? node->mask : nb::handle();
  if (mask ? !selected || !same_value(mask, selected) : selected.is_valid()) {
    return "its value is neither a number nor selected by the same mask";
  }
  Shape shape = target.shape;
  if (!broadcast(shape, source.shape) || shape != target.shape)
    return "its target has another shape";
  return always_casts(source.type, target.type) ? nullptr : kCast;
}

}  // namespace

bool pays(int64_t work, int steps) {
  // One operation gains only from more cores.
  if (!Batch::current().empty()) return true;
  return steps > 1 ? work + steps * kWorkOfCall >= thresholds.statement_work
                   : work >= thresholds.parallel_work;
}

nb::object materialize(nb::handle value) {
  Node* const node = as_node(value);
  if (!node) return nb::borrow(value);
  if (node->result) return node->result;
  const nb::object keep = nb::borrow(value);
  Batch& batch = Batch::current();
  batch.remove_root(node);
  if (node->mask) {
    replay(*node, "the elements that it selects are not stored under the same mask");
  } else if (!pays(node->work(), node->count)) {
    replay(*node, kSmall);
  } else if (!compute(*node, batch.conditions(node->may_fail))) {
    replay(*node, kRepeated);
  }
  return node->result;
}

void settle() {
  if (Batch::idle()) return;
  materialize_others();
  Batch::current().run();
}

nb::object call_as_written(nb::handle function, Arguments arguments, nb::handle keywords) {
  const size_t count = arguments.size() - (keywords ? PyTuple_GET_SIZE(keywords.ptr()) : 0);
  if (std::ranges::none_of(arguments, [](PyObject* value) { return as_node(value); })) {
    settle();
    return checked(PyObject_Vectorcall(function.ptr(), arguments.data(), count, keywords.ptr()));
  }
  std::vector<PyObject*> values;  // the nodes keep them alive
  for (PyObject* value : arguments)
    values.push_back(as_node(value) ? materialize(value).ptr() : value);
  settle();
  return checked(PyObject_Vectorcall(function.ptr(), values.data(), count, keywords.ptr()));
}

nb::object operate_as_written(Operation& operation, Arguments operands,
                              std::span<const bool> temporary) {
  if (operands.size() != 2 || !(temporary[0] || temporary[1])) {
    return call_as_written(operation.function, operands);
  }
  const nb::object left = materialize(operands[0]), right = materialize(operands[1]);
  std::array values{left.ptr(), right.ptr()};
  const auto numeric = [](PyObject* value) {
    return is_number(value) || (is_array(value) && PyArray_ISNUMBER(as_array(value)) &&
                                PyArray_NDIM(as_array(value)) <= kMostAxes);
  };
  const int reused = std::ranges::all_of(values, numeric)
                         ? reused_operand(rule_for(operation.function, values), values, temporary)
                         : -1;
  if (reused == 1) std::swap(values[0], values[1]);
  return call_as_written(reused < 0 ? operation.function : operation.in_place, values);
}

bool store(Operation& operation, PyArrayObject* target, nb::handle value, nb::handle mask) {
  if (const char* const reason = refuse_target(target)) return decline(operation, reason);
  const Layout layout = layout_of(target);
  const int64_t size = layout.shape.size();
  if (size == 0) return decline(operation, kSmall);
  materialize_others(value, mask);
  Input input{nb::borrow(value)};
  if (const char* const reason = refuse_value(layout, input, mask))
    return decline(operation, reason);

  Node* node = as_lazy(value);
  if (node && node->layout.shape.size() < size) materialize(value), node = nullptr;
  const Node* const lazy_mask = mask ? as_lazy(mask) : nullptr;
  // NumPy would make one more pass, from the node's array to the target, unless that was its `out`.
  const bool copies = !node || node->operation != &operation;
  const int reading = node               ? node->cost
                      : is_number(value) ? 0
                                         : cost_of_walk(layout_in(value), layout);
  const int cost = reading + (lazy_mask ? lazy_mask->cost : 0) +
                   (mask ? kMaskCost : copies * static_cast<int>(itemsize_of(layout.type)));
  const int steps = copies + (node ? node->count : 0) + (lazy_mask ? lazy_mask->count : 0);
  if (!pays(size * cost, steps)) {
    operation.refuse_size(size);
    for (const nb::handle part : {value, mask}) {
      // Its own node stands for the call that is about to be made as written.
      Node* const lazy = part ? as_lazy(part) : nullptr;
      if (lazy && lazy->operation != &operation) replay(*lazy, kSmall);
    }
    return false;
  }

  Batch& batch = Batch::current();
  const bool may_fail = (node && node->may_fail) || (lazy_mask && lazy_mask->may_fail);
  const Conditions conditions = batch.conditions(may_fail);
  if (conditions.strict || may_fail) {
    // The target must stay as it is until the value is known to be good.
    const bool casts = !is_number(value) && !same_type(layout_in(value).type, layout.type);
    if ((node && mask) || (casts && conditions.strict)) {
      return decline(operation, "an error would have to be raised halfway through it");
    }
    if (mask) materialize(mask);
    if (node && !compute(*node, conditions)) return decline(operation, kRepeated);
  }

  for (;;) {
    Lowering lowering(operation, layout.shape, order_of(layout));
    lowering.set_work(cost, steps + (mask ? kMaskPasses : 0));
    if (mask) lowering.program().mask = lowering.lower({nb::borrow(mask)}, NPY_BOOL, -1);
    const int origin = lowering.add_origin(operation, "cast", batch.next_sequence());
    const Value result = lowering.lower(input, layout.type, origin);

    const std::vector<size_t> overlaps = find_overlaps(lowering, target);
    int64_t overlapping = 0;
    for (size_t i : overlaps) overlapping += size_of(as_array(lowering.arrays()[i]));
    if (overlapping && (mask || (!as_lazy(value) && layout.shape.ndim == 1))) {
      return decline(operation, "a source overlaps its target, and NumPy needs no copy of it");
    }
    if (overlapping > size / 2 && as_lazy(value)) {
      compute(*as_lazy(value), conditions);
      continue;
    }
    for (size_t i : overlaps) {
      lowering.replace_source(i, copy_of(operation, as_array(lowering.arrays()[i]), conditions));
    }
    if (!owns_memory(owner_of(target))) batch.run();  // the map knows only addresses
    lowering.record(result, target, conditions);
    batch.run_if_due();
    return true;
  }
}

bool apply_into(Operation& operation, nb::handle function, Arguments operands, PyArrayObject* out) {
  if (const char* const reason = refuse_target(out)) return decline(operation, reason);
  const nb::object node = apply_node(operation, function, operands, out);
  if (!node) return false;
  if (as_node(node)->mask) return decline(operation, kUnknown);
  return store(operation, out, node);
}

}  // namespace tensormap::fused::python
