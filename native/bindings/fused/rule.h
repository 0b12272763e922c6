// How a function applies to operands of given types. Python decides once (_parallel/rules.py, which
// explains the fields), and the answer is kept for good.
#pragma once

#include <span>
#include <string>

#include "bindings/fused/values.h"

namespace tensormap::fused::python {

struct Rule {
  std::string refusal;  // if not empty, nothing else is set
  std::string name;
  Loop loop;  // none for np.where
  int arity = 0;
  std::array<int, kMostInputs> inputs{};
  int output = 0;
  int cost = 0;
  Arithmetic arithmetic = Arithmetic::none;
  bool sensitive = false;
  bool needs_dense = false;
  bool has_scalar_path = false;
  bool needs_natural_exponent = false;
  bool foreign = false;
  bool quiet = false;
  bool watch_zeros = false;
  std::array<bool, 2> reuses{};
};

// The operands are numbers, numeric arrays and nodes.
const Rule& rule_for(nb::handle function, std::span<PyObject* const> operands);

int input_count(nb::handle ufunc);

// The Python side's functions, set once by `configure`.
struct Hooks {
  nb::handle rule, describe, conditions, warn, record;
  nb::handle power;  // operator.pow, whose rule depends on the exponent
  nb::handle ufunc_type;
};
extern Hooks hooks;

}  // namespace tensormap::fused::python
