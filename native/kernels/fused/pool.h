// Runs a batch of statements as jobs of the scheduler.
#pragma once

#include <span>
#include <vector>

#include "kernels/fused/statement.h"

namespace tensormap::fused {

int64_t nanoseconds();  // of the monotonic clock

// One statement's share of a tile.
struct TileRecord {
  const Statement* statement;
  int64_t first, last;  // rows
  int worker;
  int64_t start, end;  // nanoseconds
};

// Whether this much work is worth waking the other workers. Setting it up is lost in its time.
bool is_large(int64_t work);
// Whether other workers should help with this much work now. It takes more if they are asleep.
bool would_share(int64_t work);

// Returns when all are done, with the result of running them in order. The caller is one of the
// `workers`, and all use its floating-point environment. Many threads may call at once.
void run_batch(std::span<const Statement> batch, int workers, std::vector<TileRecord>* records);

}  // namespace tensormap::fused
