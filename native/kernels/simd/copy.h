// Copies between a strided grid and rows of adjacent elements, which is all that the arithmetic
// reads and writes. T is an unsigned integer of the elements' size.
#pragma once

#include "kernels/loops.h"
#include "kernels/simd/shuffle.h"

namespace tensormap::kernels {
namespace {

// Transposes a square whose side is 16 bytes.
template <class T>
TM_INLINE void transpose_square(char* to, int64_t to_pitch, const char* from, int64_t from_pitch) {
  using Line = Vector<T, 16>;
  constexpr int n = 16 / sizeof(T);
  Line lines[n];
  for (int i = 0; i < n; ++i) lines[i] = load<Line>(from + i * from_pitch);
  for (int span = 1; span < n; span *= 2) {
    Line zipped[n];
    for (int i = 0; i < n / 2; ++i) {
      zipped[2 * i] = zip<0>(lines[i], lines[i + n / 2]);
      zipped[2 * i + 1] = zip<n / 2>(lines[i], lines[i + n / 2]);
    }
    for (int i = 0; i < n; ++i) lines[i] = zipped[i];
  }
  for (int i = 0; i < n; ++i) store(to + i * to_pitch, lines[i]);
}

// The next two are written for the compiler's vectoriser, which knows each target's best shuffles.
// They turn `count` groups of n adjacent elements into n rows, and back.
template <class T, int n>
void split_groups(char* __restrict rows, int64_t pitch, const char* __restrict groups,
                  int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    for (int k = 0; k < n; ++k) {
      store(rows + k * pitch + i * sizeof(T), load<T>(groups + (i * n + k) * sizeof(T)));
    }
  }
}

template <class T, int n>
void join_groups(char* __restrict groups, const char* __restrict rows, int64_t pitch,
                 int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    for (int k = 0; k < n; ++k) {
      store(groups + (i * n + k) * sizeof(T), load<T>(rows + k * pitch + i * sizeof(T)));
    }
  }
}

template <class T>
[[gnu::noinline]] void copy_each(Grid to, Grid from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    char* const out = to.data + row * to.row_stride;
    const char* const in = from.data + row * from.row_stride;
#pragma GCC unroll 4
    for (int64_t column = 0; column < columns; ++column) {
      store(out + column * to.column_stride, load<T>(in + column * from.column_stride));
    }
  }
}

// `to` is dense along its rows and `from` down its columns.
template <class T>
void transpose(Grid to, Grid from, int64_t rows, int64_t columns) {
  constexpr int64_t kItem = sizeof(T), kSide = 16 / kItem, kColumnsAhead = 16;
  if (rows >= 2 && rows <= 4 && from.column_stride == rows * kItem) {
    constexpr decltype(&split_groups<T, 2>) split[] = {split_groups<T, 2>, split_groups<T, 3>,
                                                       split_groups<T, 4>};
    return split[rows - 2](to.data, to.row_stride, from.data, columns);
  }
  if (columns >= 2 && columns <= 4 && to.row_stride == columns * kItem) {
    constexpr decltype(&join_groups<T, 2>) join[] = {join_groups<T, 2>, join_groups<T, 3>,
                                                     join_groups<T, 4>};
    return join[columns - 2](to.data, from.data, from.column_stride, rows);
  }
  if (rows < kSide || columns < kSide) return copy_each<T>(to, from, rows, columns);
  // The last square of each direction overlaps the one before it.
  for (int64_t next_column = 0; next_column < columns; next_column += kSide) {
    const int64_t column = next_column + kSide > columns ? columns - kSide : next_column;
    // Each column is in a page of its own, where the CPU's prefetcher does not follow.
    for (int64_t i = kColumnsAhead; i < kColumnsAhead + kSide; ++i) {
      for (int64_t offset = 0; offset < rows * kItem + 63 && offset < 256; offset += 64) {
        prefetch(from.data, (column + i) * from.column_stride + offset);
      }
    }
    for (int64_t next_row = 0; next_row < rows; next_row += kSide) {
      const int64_t row = next_row + kSide > rows ? rows - kSide : next_row;
      transpose_square<T>(to.data + row * to.row_stride + column * kItem, to.row_stride,
                          from.data + column * from.column_stride + row * kItem,
                          from.column_stride);
    }
  }
}

template <class T>
void copy_grid(Grid to, Grid from, int64_t rows, int64_t columns) {
  constexpr int64_t kItem = sizeof(T);
  if (to.column_stride == kItem && from.column_stride == 0) {
    for (int64_t row = 0; row < rows; ++row) {
      const T value = load<T>(from.data + row * from.row_stride);
      for (int64_t i = 0; i < columns; ++i) store(to.data + row * to.row_stride + i * kItem, value);
    }
  } else if (to.column_stride == kItem && from.row_stride == kItem) {
    transpose<T>(to, from, rows, columns);
  } else if (to.row_stride == kItem && from.column_stride == kItem) {
    transpose<T>({to.data, to.column_stride, kItem}, {from.data, kItem, from.row_stride}, columns,
                 rows);
  } else {
    copy_each<T>(to, from, rows, columns);
  }
}

}  // namespace
}  // namespace tensormap::kernels
