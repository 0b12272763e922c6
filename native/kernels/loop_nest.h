// How one call walks the broadcast shape: its axes in loop order, cut into tiles.
//
// A tile is what one thread takes at a time. The cut depends on shapes and strides alone, and the
// tiles' sums are added in a fixed order, so the number of threads cannot change a result.
#pragma once

#include "kernels/div_grad.h"
#include "kernels/loops.h"

namespace tensormap::kernels {

inline constexpr int64_t kSmallestTile = 8192, kLargestTile = 65536;  // as aimed at, in elements

struct Axis {
  int64_t extent;
  int64_t strides[kRoles];  // 0 for an operand that the call does not touch
  bool summed[2];           // by gradient; never both
  int64_t tile, tiles;      // a tile's extent, which the last may fall short of, and their number
  int64_t slot_stride[2];   // in a tile's sums, by gradient
};

// Rows that are too short for vectors and lie end to end in dy, in the larger input and in its
// gradient. Axis 1 runs along such a row and axis 0 from row to row, and nothing is staged.
enum class ShortRows {
  none,
  groups,    // (N, n) by (N, 1): a row is the whole of a sum, which therefore needs no slot
  periodic,  // (N, n) by (n,): several rows are taken as one, against a repeated input
};

struct GradientSink {
  bool needed;
  Sink sink;
  int64_t slots;  // sums in a tile; 0 if the gradient keeps none
  int64_t parts;  // tiles that add to each element
};

struct LoopNest {
  // `call` is checked, and dy is not empty.
  explicit LoopNest(const DivGrad& call);

  // Innermost first, and at least two: axis 0 runs along a block's rows, and axis 1 across them.
  Axis axes[kMaxAxes];
  int ndim = 0;
  int64_t elements = 1, tiles = 1;
  GradientSink gradients[2];
  // An operand that is not dense along axis 0 passes through a buffer, a small block at a time.
  bool staged[kRoles];
  ShortRows short_rows;
  int smaller = 0;  // with short rows, the gradient that is summed
  int64_t block_rows, block_columns;
};

}  // namespace tensormap::kernels
