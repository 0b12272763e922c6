// Two elements, one of each view, that share a byte.
#pragma once

#include <vector>

#include "layout/overlap.h"

namespace tensormap {

struct Witness {
  std::vector<int64_t> index_a, index_b;
};

// The witness for `answer`, which compare() gave for these views; empty unless it is an overlap.
// Should the budget run out here, the answer becomes "unknown": no overlap is claimed unshown.
Witness find_witness(const Strided& a, const Strided& b, uint64_t max_work, Answer& answer);

}  // namespace tensormap
