// The inner loops, as the portable code sees them. simd/loops.cpp is compiled once for each
// instruction set and defines one table.
//
// This header holds plain data only. An inline function here could be emitted with AVX
// instructions, and the linker might then pick that copy for every caller.
#pragma once

#include <cstdint>

namespace tensormap::kernels {

// No vector has more lanes. Arrays of sums are padded by this many, so loops may run past the end.
inline constexpr int kMaxLanes = 16;

struct WideSum;

// The running sums of one gradient in one tile, a slot for each element.
struct Sums {
  double* high;
  int64_t slots;
  // float64 only:
  double* low;        // the rounding errors of `high`
  WideSum* outliers;  // terms that double cannot safely add; not initialised until there is one
  bool has_outliers;
};

void add_outlier(Sums& sums, int64_t slot, long double term);

// Rows of adjacent elements, `pitch` bytes apart.
struct Rows {
  char* data;
  int64_t pitch;
};

enum class Write { store, add, stream /* past the cache; rows are aligned to 16 bytes */ };

// Where the terms of one gradient go: to `rows`, or, if it is summed, to slots of `sums`.
struct Target {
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

struct TypedLoops {
  using BlockLoop = void (*)(const Block&);

  BlockLoop block[3][3];  // by the sinks of dx1 and dx2; they are never both `row`
  // For a block of 2 to 4 interleaved rows with one summed gradient: by the number of rows less 2,
  // and whether that gradient's sink is `row`. It does the leading columns, and returns how many.
  int64_t (*groups[3][2])(const Block&, bool sums_dx1);
  // Rounds `count` sums, `high` plus `low` for float64, to elements `stride` bytes apart.
  void (*round)(const double* high, const double* low, int64_t count, char* out, int64_t stride,
                bool accumulate);
  void (*copy)(Grid to, Grid from, int64_t rows, int64_t columns);
};

struct Loops {
  TypedLoops by_dtype[4];
};

}  // namespace tensormap::kernels
