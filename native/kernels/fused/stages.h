// Cuts a batch of statements into tiles, and says which bytes each tile touches.
//
// Consecutive statements with the same number of rows form a stage if no band of rows conflicts
// with another band in any of them. A tile is one band of a stage: it passes through all of the
// stage's statements while it is in the cache, and costs the scheduler one job. Between stages, the
// map orders the tiles.
#pragma once

#include <span>
#include <vector>

#include "kernels/fused/statement.h"
#include "map/tensor_map.h"

namespace tensormap::fused {

// Sizes below which fusing does not pay. Tests lower them. The unit of work is the time that
// adding arrays takes for each byte of the result, about 30 ps.
struct Thresholds {
  int64_t elements = 2048;            // of an operation that is recorded rather than run
  int64_t statement_work = 400'000;   // of a statement of several operations that starts a batch
  int64_t parallel_work = 1'200'000;  // of a batch that other threads help with
  int64_t tile_work = 250'000;
  int64_t tile_bytes = 512 << 10;  // that a tile should stay within
};
extern Thresholds thresholds;

// Row r of one or more operands lies within `first_row`, moved by r times `stride`.
struct Region {
  Bounds first_row;
  int64_t stride;
  int64_t row_bytes;  // that a row brings into the cache
  bool write;

  Bounds rows(int64_t first, int64_t last) const;
};

struct Stage {
  std::span<const Statement> statements;
  int64_t rows = 0;
  int64_t work = 0;
  int64_t tiles = 1;
  std::vector<Region> regions;
  bool banded = true;  // if not, it has one statement, whose bands interleave

  int64_t first_row(int64_t tile) const { return tile * rows / tiles; }
  void add_accesses(int64_t tile, std::vector<Access>& accesses) const;
};

// Appends `statement`, as one for each index of its first axis if that is too short to cut.
void append_statement(Statement statement, int workers, std::vector<Statement>& batch);

std::vector<Stage> make_stages(std::span<const Statement> batch, int workers);

// Whether the two share a byte, exactly.
bool share_bytes(const Operand& a, const Operand& b, const Shape& shape);

}  // namespace tensormap::fused
