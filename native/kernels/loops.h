// The inner loops, as the portable code sees them. simd/loops.cpp is compiled once for each
// instruction set and defines one table.
//
// This header holds plain data only. An inline function here could be emitted with AVX
// instructions, and the linker might then pick that copy for every caller.
#pragma once

#include <cstdint>

#include "kernels/extended.h"

namespace tensormap::kernels {

// No vector has more lanes. Arrays of sums are padded by this many, so loops may run past the end.
inline constexpr int kMaxLanes = 16;

inline constexpr int kLongestGroup = 8;

struct WideSum;

// The running sums of one gradient in one tile, a slot for each element. Those of dx2 are sums of
// -dy x1, which are divided by x2² at the end.
struct Sums {
  double* high;
  int64_t slots;
  // float64 only:
  double* low;        // the rounding errors of `high`
  WideSum* outliers;  // terms that double cannot safely add; not initialised until there is one
  bool has_outliers;
};

void add_outlier(Sums& sums, int64_t slot, Extended term);

// Rows of adjacent elements, `pitch` bytes apart.
struct Rows {
  char* data;
  int64_t pitch;
};

enum class Write { store, add, stream /* past the cache; rows are aligned to 16 bytes */ };

// Where the terms of one gradient go: to `rows`, or, if it is summed, to slots of `sums`.
struct Target {
  bool needed;  // if not, the rest means nothing; x1 is read only for dx2
  Rows rows;
  Write write;
  Sums* sums;
  int64_t slot, slot_pitch;
};

// A rectangle of the broadcast shape.
struct Block {
  int64_t rows, columns;
  Rows dy, x1, x2;
  Target dx1, dx2;
  int64_t ahead = 0;  // how many bytes ahead to prefetch a long run of elements
};

// What happens to the terms of one gradient in a row of a block.
enum class Sink {
  store,    // each is an element of the output
  columns,  // each is added to its column's slot
  row,      // all are added to one slot, and the gradient's input is one value for the row
};

// Elements at data + row * row_stride + column * column_stride.
struct Grid {
  char* data;
  int64_t row_stride, column_stride;
};

// Elements `stride` bytes apart.
struct Run {
  char* data;
  int64_t stride;
};

// Finished sums, `high` plus `low` for float64, and where they go.
struct Totals {
  const double *high, *low;
  int64_t count;
  Run out;
  Run x2;  // each sum is divided by the square of its element; null data for none
  bool accumulate;
};

struct TypedLoops {
  using BlockLoop = void (*)(const Block&);

  BlockLoop block[3][3];  // by the sinks of dx1 and dx2; they are never both `row`
  // For a block of interleaved rows, in which one gradient and its input have an element for each
  // column: by that gradient, and the number of rows less 2. The columns are a multiple of
  // kMaxLanes.
  BlockLoop groups[2][kLongestGroup - 1];
  void (*round)(const Totals&);
  void (*copy)(Grid to, Grid from, int64_t rows, int64_t columns);
};

struct Loops {
  TypedLoops by_dtype[4];
};

}  // namespace tensormap::kernels
