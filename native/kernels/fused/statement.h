// A program with its operands, and where its result goes. It is run a band of rows at a time.
#pragma once

#include <optional>
#include <vector>

#include "kernels/fused/program.h"
#include "kernels/fused/view.h"

namespace tensormap::fused {

// Folds the axes [first, last) of a statement. See reduction.cpp for the order.
struct Reduction {
  int first = 0, last = 0;
  Loop loop;
  bool from_zero = false;    // a sum; the others start from the first element
  bool complex = false;      // its pairwise sum splits elsewhere
  bool watch_zeros = false;  // the sign of a zero result depends on the order
  bool quiet = false;        // its loop leaves no floating-point exception
  int64_t chunk = INT64_MAX;
  std::vector<int64_t> parts;  // of a reduction of everything: where each begins, and the end
  char* partials = nullptr;    // one for each part
};

// The axes are in the order of iteration, and none has the length 1 unless it is the only one.
struct Statement {
  Program* program = nullptr;
  Shape shape;
  std::vector<Operand> sources;
  Operand target;  // of a reduction: dense over the axes that are kept
  std::optional<Reduction> reduction;
  int tag = 0;  // the caller's

  // The axis that is cut into bands, or -1 if the rows are the parts of a whole reduction.
  int band_axis() const;
  int64_t rows() const;
  int64_t work() const { return shape.size() * program->cost; }
};

// Computes the rows [first, last). Calls on different rows may run at the same time. No source may
// overlap the target, unless it is the same view.
void run_rows(const Statement& statement, int64_t first, int64_t last);

}  // namespace tensormap::fused
