// One operator, subscript or call in the source of a rewritten function. The rewritten code holds
// it as a constant, and calls one of its methods (module.cpp lists them) in the operator's place.
#pragma once

#include <atomic>
#include <span>

#include "bindings/fused/values.h"
#include "kernels/fused/stages.h"

namespace tensormap::fused::python {

inline constexpr char kSmall[] = "its arrays are small";
inline constexpr char kUnknown[] = "it has no fused form";
inline constexpr char kCast[] = "NumPy's result or warning for this cast cannot be reproduced";
inline constexpr char kOtherType[] = "an operand is neither a number nor a plain array";

struct Operation {
  nb::object function;  // such as operator.add
  nb::object in_place;  // such as operator.iadd
  nb::object name;      // of an attribute, or of what is called
  nb::object place;     // for warnings and records: only Python looks inside
  nb::object twin_of;   // gives the rewritten form of a helper, or None
  int workers = 0;
  bool outer = false;    // a call of something named `outer`
  bool selects = false;  // a subscript that repeats the one that its statement assigns to
  // In a generator expression, which has no `finally` to settle in if an exception leaves it.
  bool immediate = false;

  // The most elements at which its statement proved too small. Up to that, it is not tried again.
  std::atomic<int64_t> too_small{0};
  std::atomic<bool> lost{false};  // the last batch that it began gained nothing

  // For explain().
  std::atomic<bool> ran{false}, fused{false}, helper{false};
  std::atomic<const char*> refusal{nullptr};

  void refuse_size(int64_t size) {
    too_small.store(size, std::memory_order_relaxed);
    refuse(kSmall);
  }
  // Whether an operation on so many elements should be tried, when nothing is pending.
  bool is_large(double size) const {
    return size >= static_cast<double>(std::max(thresholds.elements,
                                                too_small.load(std::memory_order_relaxed) + 1));
  }

  void refuse(const char* reason) {
    if (reason != kSmall || !refusal.load(std::memory_order_relaxed)) {
      refusal.store(reason, std::memory_order_relaxed);
    }
  }
};

// For functions that give null when NumPy must do the work.
inline nb::object refuse(Operation& operation, const char* reason) {
  operation.refuse(reason);
  return {};
}
// And for those that give false.
inline bool decline(Operation& operation, const char* reason) {
  operation.refuse(reason);
  return false;
}

using Arguments = std::span<PyObject* const>;

// operators.cpp
nb::object operate(Operation& operation, Arguments operands);
nb::object operate_in_place(Operation& operation, nb::handle target, nb::handle value);

// subscripts.cpp
nb::object get_item(Operation& operation, nb::handle container, nb::handle key);
void set_item(Operation& operation, nb::handle value, nb::handle container, nb::handle key);
nb::object get_attribute(Operation& operation, nb::handle object);

// calls.cpp
nb::object get_method(Operation& operation, nb::handle object);
// The values of `keywords`, which may be null, are the last of the arguments.
nb::object call(Operation& operation, nb::handle function, Arguments arguments,
                nb::handle keywords);
void register_functions(nb::iterable described, nb::iterable pure);

}  // namespace tensormap::fused::python
