// Turns a tree of nodes into a statement that the kernel can run.
#pragma once

#include "bindings/fused/batch.h"
#include "bindings/fused/memory_order.h"

namespace tensormap::fused::python {

class Lowering {
 public:
  // Every operand is broadcast to `shape`, whose axes are walked in `order`.
  Lowering(Operation& operation, const Shape& shape, const AxisOrder& order);

  // Adds the steps for an array, a node or a number, as a `type`. A cast is `origin`'s doing.
  Value lower(const Input& input, int type, int origin);
  int add_origin(Operation& operation, const char* name, uint64_t sequence);

  // The cost of one element, and the passes that NumPy would make.
  void set_work(int cost, int passes) { program().cost = cost, plan_->passes = passes; }

  Program& program() { return plan_->program; }
  Statement& statement() { return statement_; }
  Operand operand_of(char* data, const Layout& layout) const;
  Operand operand_of(PyArrayObject* array) const {
    return operand_of(PyArray_BYTES(array), layout_of(array));
  }
  // The arrays of the statement's sources.
  std::span<const nb::object> arrays() const { return arrays_; }
  void replace_source(size_t index, nb::object array);

  // Adds the statement to the batch, whose conditions the caller has asked for.
  void record(Value result, PyArrayObject* target, const Conditions& conditions);

 private:
  Value lower(const Node& node);
  Value load(PyArrayObject* array);
  Value cast(Value value, int from, int to, int origin);

  std::unique_ptr<Plan> plan_ = std::make_unique<Plan>();
  Statement statement_;
  Shape shape_;
  AxisOrder axes_{};  // of `shape_`, for each axis of the statement
  std::vector<nb::object> arrays_;
  std::vector<Value> loads_;
};

}  // namespace tensormap::fused::python
