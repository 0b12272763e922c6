#include "bindings/fused/lowering.h"

#include "kernels/fused/arithmetic.h"

namespace tensormap::fused::python {
namespace {

Step step_of(Step::Kind kind, int type) {
  Step step;
  step.kind = kind;
  step.itemsize = static_cast<uint8_t>(itemsize_of(type));
  return step;
}

}  // namespace

Lowering::Lowering(Operation& operation, const Shape& shape, const AxisOrder& order)
    : shape_(shape) {
  plan_->operation = &operation;
  program().steps.reserve(16);
  statement_.program = &program();
  Shape& kept = statement_.shape;
  for (int i = 0; i < shape.ndim; ++i) {
    if (shape[order[i]] == 1) continue;
    axes_[kept.ndim] = order[i];
    kept.extents[kept.ndim++] = shape[order[i]];
  }
  if (kept.ndim == 0) kept = {1, {1}};
}

Operand Lowering::operand_of(char* data, const Layout& layout) const {
  const Extents strides = strides_over(layout, shape_);
  Operand operand{data, itemsize_of(layout.type)};
  for (int axis = 0; axis < statement_.shape.ndim; ++axis) {
    operand.strides[axis] = strides[axes_[axis]];
  }
  return operand;
}

int Lowering::add_origin(Operation& operation, const char* name, uint64_t sequence) {
  plan_->origins.push_back({&operation, name, sequence});
  return static_cast<int>(plan_->origins.size() - 1);
}

Value Lowering::lower(const Input& input, int type, int origin) {
  if (const Node* node = as_lazy(input.value)) {
    return cast(lower(*node), node->layout.type, type, origin);
  }
  if (PyArrayObject* const array = array_in(input.value)) {
    return cast(load(array), PyArray_TYPE(array), type, origin);
  }
  Step step = step_of(Step::Kind::constant, type);
  step.uniform = true;
  step.item = input.item;
  return program().add(step);
}

Value Lowering::lower(const Node& node) {
  const int type = node.layout.type;
  const char* const name = node.rule ? node.rule->name.c_str() : "cast";
  const int origin = add_origin(*node.operation, name, node.sequence);
  if (node.kind == Node::Kind::convert) return lower(node.inputs[0], type, origin);
  if (node.kind == Node::Kind::select) {
    Step step = step_of(Step::Kind::select, type);
    step.arity = 2;
    step.inputs = {lower(node.inputs[0], NPY_BOOL, -1), lower(node.inputs[1], type, -1)};
    step.selected = true;
    return program().add(step);
  }
  const Rule& rule = *node.rule;
  Step step = step_of(rule.loop.function ? Step::Kind::loop : Step::Kind::where, rule.output);
  step.arity = static_cast<uint8_t>(rule.arity);
  // A widening cast raises only for a signalling NaN, which np.where does not report.
  const int cast_origin = rule.loop.function ? origin : -1;
  for (int i = 0; i < rule.arity; ++i) {
    step.inputs[i] = lower(node.inputs[i], rule.inputs[i], cast_origin);
  }
  if (node.swapped) std::swap(step.inputs[0], step.inputs[1]);
  step.loop = rule.loop;
  step.arithmetic = rule.arithmetic;
  step.watch_zeros = rule.watch_zeros;
  step.quiet = rule.quiet;
  step.sensitive = rule.sensitive;
  step.origin = static_cast<int16_t>(origin);
  if (rule.foreign) program().supervise = supervise_foreign_loops;
  return cast(program().add(step), rule.output, type, origin);
}

Value Lowering::load(PyArrayObject* array) {
  const Operand operand = operand_of(array);
  std::vector<Operand>& sources = statement_.sources;
  if (const auto found = std::ranges::find(sources, operand); found != sources.end()) {
    return loads_[found - sources.begin()];
  }
  Step step = step_of(Step::Kind::load, PyArray_TYPE(array));
  step.uniform = size_of(array) == 1;
  step.source = static_cast<int16_t>(sources.size());
  sources.push_back(operand);
  arrays_.push_back(nb::borrow(reinterpret_cast<PyObject*>(array)));
  return loads_.emplace_back(program().add(step));
}

Value Lowering::cast(Value value, int from, int to, int origin) {
  if (same_type(from, to)) return value;
  Step step = step_of(Step::Kind::cast, to);
  step.arity = 1;
  step.inputs[0] = value;
  step.cast = cast_between(from, to);
  step.origin = static_cast<int16_t>(origin);
  return program().add(step);
}

void Lowering::replace_source(size_t index, nb::object array) {
  statement_.sources[index] = operand_of(as_array(array));
  arrays_[index] = std::move(array);
}

void Lowering::record(Value result, PyArrayObject* target, const Conditions& conditions) {
  if (!statement_.reduction) statement_.target = operand_of(target);
  program().result = result;
  program().watched = conditions.watched;
  program().finish();
  compile_arithmetic(statement_);
  plan_->operation->fused.store(true, std::memory_order_relaxed);
  for (const Origin& origin : plan_->origins) {
    origin.operation->fused.store(true, std::memory_order_relaxed);
  }
  Batch& batch = Batch::current();
  for (const nb::object& array : arrays_) batch.hold(as_array(array), false);
  batch.hold(target, true);
  batch.add(std::move(plan_), std::move(statement_));
  arrays_.clear();
}

}  // namespace tensormap::fused::python
