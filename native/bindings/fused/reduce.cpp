#include "bindings/fused/reduce.h"

#include "bindings/fused/lowering.h"
#include "bindings/fused/store.h"
#include "kernels/fused/reduction.h"

namespace tensormap::fused::python {
namespace {

constexpr char kOrder[] = "NumPy's order of reduction cannot be kept for this layout";

// Sets the range of the statement's axes that is reduced. False unless they are adjacent.
bool find_range(const Shape& shape, const AxisOrder& order, unsigned reduced, Reduction& how) {
  int position = 0;
  for (int i = 0; i < shape.ndim; ++i) {
    if (shape[order[i]] == 1) continue;
    if (reduced >> order[i] & 1) {
      if (how.last == 0) how.first = how.last = position;
      if (how.last++ != position) return false;
    }
    ++position;
  }
  return how.last > 0;
}

// Whether NumPy walks the reduced axes of an array with one stride, so without a buffer.
bool is_one_run(const Operand& operand, const Shape& shape, const Reduction& how) {
  for (int axis = 0; axis < shape.ndim; ++axis) {
    if (operand.strides[axis] <= 0) return false;
  }
  for (int axis = how.first; axis + 1 < how.last && how.last == shape.ndim; ++axis) {
    if (operand.strides[axis] != operand.strides[axis + 1] * shape[axis + 1]) return false;
  }
  return true;
}

// For each element. The loop is called for each run of the innermost axes that are treated alike.
int cost_of_calls(const Shape& shape, const AxisOrder& order, unsigned reduced) {
  int64_t run = 1;
  unsigned innermost = 0;
  for (int i = shape.ndim - 1; i >= 0; --i) {
    if (shape[order[i]] <= 1) continue;
    if (run == 1) innermost = reduced >> order[i] & 1;
    if ((reduced >> order[i] & 1) != innermost) break;
    run *= shape[order[i]];
  }
  return static_cast<int>(kCostOfRun / run);
}

Layout without_axes(const Layout& layout, unsigned reduced) {
  Layout kept{{}, {}, layout.type};
  for (int axis = 0; axis < layout.shape.ndim; ++axis) {
    if (reduced >> axis & 1) continue;
    kept.strides[kept.shape.ndim] = layout.strides[axis];
    kept.shape.extents[kept.shape.ndim++] = layout.shape[axis];
  }
  return kept;
}

}  // namespace

nb::object reduce(Operation& operation, nb::handle form) {
  const nb::object operand = form.attr("operand"), sample = form.attr("sample");
  const auto reduced = nb::cast<unsigned>(form.attr("axes"));
  PyObject* const samples[] = {sample.ptr(), sample.ptr()};
  const Rule& rule = rule_for(nb::object(form.attr("ufunc")), samples);
  if (!rule.refusal.empty()) return refuse(operation, rule.refusal.c_str());
  if (is_array(operand)) {
    if (const char* const reason = refuse_source(as_array(operand)))
      return refuse(operation, reason);
  }
  const Layout source = layout_in(operand);
  if (source.shape.size() < 2) return refuse(operation, kSmall);
  const int type = rule.output;
  const Node* const node = as_lazy(operand);
  const AxisOrder order = order_of(source);
  const int cost = rule.cost * (same_type(source.type, type) ? 1 : 2) +
                   (node ? node->cost : cost_of_walk(source, source)) +
                   cost_of_calls(source.shape, order, reduced);
  // It takes as long to set up as to share, so it must be as large as a lone operation.
  if (!pays(source.shape.size() * cost, 1)) {
    operation.refuse_size(source.shape.size());
    return {};
  }

  Reduction how;
  how.loop = rule.loop;
  how.quiet = rule.quiet;
  how.from_zero = rule.name == "add";
  how.complex = PyTypeNum_ISCOMPLEX(type);
  how.chunk = nb::cast<int64_t>(form.attr("chunk"));
  if (!find_range(source.shape, order, reduced, how)) return refuse(operation, kOrder);

  Batch& batch = Batch::current();
  if (node) batch.remove_root(as_node(operand));
  const Conditions conditions = batch.conditions(node && node->may_fail);
  Lowering lowering(operation, source.shape, order);
  Statement& statement = lowering.statement();
  const Shape& shape = statement.shape;
  const bool inner = how.last == shape.ndim, whole = inner && how.first == 0;
  const bool inexact = PyTypeNum_ISFLOAT(type) || how.complex;
  if (inexact && !node && !is_one_run(lowering.operand_of(array_in(operand)), shape, how)) {
    return refuse(operation, kOrder);
  }
  const uint64_t sequence = batch.next_sequence();
  const Value result =
      lowering.lower({operand}, type, lowering.add_origin(operation, "reduce", sequence));
  lowering.add_origin(operation, "reduce", sequence);
  lowering.set_work(cost, 1 + (node ? node->count : 0));
  lowering.program().finish();

  // Whether each output is one call of the loop on adjacent elements, as it is in NumPy.
  const int64_t length = shape.size(how.first, how.last);
  const bool one_call = !whole && length <= std::min(lowering.program().block, how.chunk) &&
                        (node || statement.sources[0].strides[shape.ndim - 1] == itemsize_of(type));
  // A float16 sum is rounded once for each call, and we do not watch the zeros of long doubles.
  if (inner && !one_call && type == (how.from_zero ? NPY_HALF : NPY_LONGDOUBLE)) {
    return refuse(operation, kOrder);
  }
  how.watch_zeros =
      inner && !one_call && !how.from_zero && (type == NPY_FLOAT || type == NPY_DOUBLE);
  const bool checks = conditions.strict || how.watch_zeros || (node && node->may_fail);
  if (checks) batch.run();

  Shape kept = source.shape;
  for (int axis = 0; axis < kept.ndim; ++axis) {
    if (reduced >> axis & 1) kept.extents[axis] = 1;
  }
  const Layout layout = dense_layout(kept, type, order);
  const bool keepdims = nb::cast<bool>(form.attr("keepdims"));
  nb::object array = batch.allocate(keepdims ? layout : without_axes(layout, reduced));
  statement.reduction = how;
  statement.target = lowering.operand_of(PyArray_BYTES(as_array(array)), layout);
  std::vector<long double> partials;  // for its alignment
  if (whole) {
    cut_into_parts(statement);
    partials.resize(statement.reduction->parts.size() * sizeof(Item) / sizeof(long double));
    statement.reduction->partials = reinterpret_cast<char*>(partials.data());
  }
  lowering.record(result, as_array(array), conditions);
  if (checks && !batch.run_checked()) {
    return refuse(operation,
                  how.watch_zeros ? "the sign of a zero depends on the order" : kRepeated);
  }
  const nb::object finish = form.attr("finish");
  if (whole || !finish.is_none()) batch.run();
  batch.run_if_due();
  if (PyArray_NDIM(as_array(array)) == 0)
    array = checked(PyArray_Return(as_array(array.release())));
  if (!finish.is_none()) array = finish(array);
  return is_array(array) ? finished_node(std::move(array)) : array;
}

}  // namespace tensormap::fused::python
