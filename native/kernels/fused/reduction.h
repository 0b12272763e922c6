// Reductions of a program's result, in NumPy's order.
#pragma once

#include "kernels/fused/statement.h"

namespace tensormap::fused {

void reduce_rows(const Statement& statement, int64_t first, int64_t last);

// For a reduction of everything: cuts it into parts, which are its rows. When those have run,
// `join_parts` gives the result.
void cut_into_parts(Statement& statement);
void join_parts(const Statement& statement);

}  // namespace tensormap::fused
