// A floating-point sum depends on its order, and NumPy's order depends on the axes:
//
// 1. If the innermost axis is kept, the slices are added one after another, elementwise. Any cut
//    along the kept axes leaves that order alone.
// 2. If the innermost axes are reduced, each run is summed pairwise: split in two near the middle,
//    at a multiple of 8 numbers, down to 128. We make the same splits until a half fits a block,
//    and NumPy's own loop makes the rest. The subtrees of one long run are independent tiles.
// 3. Where NumPy buffers a run, it does (2) on each chunk and adds the chunks one after another.
//
// The other reductions give one answer in any order, but for the sign of a zero extreme.
#include "kernels/fused/reduction.h"

#include <cfenv>
#include <cstring>

#include "kernels/fused/evaluator.h"

namespace tensormap::fused {
namespace {

constexpr int64_t kLongestPart = 16384;

template <class Float>
bool is_zero(const char* item) {
  Float value;
  std::memcpy(&value, item, sizeof(Float));
  return value == 0;
}

class Folder {
 public:
  explicit Folder(const Statement& statement)
      : program_(*statement.program),
        how_(*statement.reduction),
        itemsize_(statement.target.itemsize) {}

  // Of `count` values that lie together.
  void fold(const char* values, int64_t count, char* out) const {
    if (how_.from_zero) {
      std::memset(out, 0, itemsize_);
      return apply(out, 0, values, count);
    }
    std::memcpy(out, values, itemsize_);
    if (count > 1) apply(out, 0, values + itemsize_, count - 1);
    if (how_.watch_zeros && (itemsize_ == 4 ? is_zero<float>(out) : is_zero<double>(out)) &&
        has_negative_zero(values, itemsize_, count)) {
      program_.doubtful = true;
    }
  }

  // Elementwise. The first slice starts the totals.
  void accumulate(char* totals, const char* values, int64_t count, bool first) const {
    if (first && !how_.from_zero) return void(std::memcpy(totals, values, count * itemsize_));
    if (first) std::memset(totals, 0, count * itemsize_);
    apply(totals, itemsize_, values, count);
  }

  // After `fold` and `accumulate`, before the next block is evaluated.
  void collect() const {
    if (!how_.quiet) collect_exceptions(program_.watched, program_.raised_by_reduction);
  }

  // Cases 2 and 3, down to pieces of `longest` elements, which `piece(begin, count, out)` folds.
  template <class Piece>
  void split(int64_t begin, int64_t count, int64_t longest, char* out, Piece piece) const {
    const int64_t first = std::min(count, how_.chunk);
    split_pairwise(begin, first, longest, out, piece);
    for (int64_t done = first; done < count; done += first) {
      alignas(16) Item next{};
      split_pairwise(begin + done, std::min(first, count - done), longest,
                     out ? next.data() : nullptr, piece);
      if (out) join(out, next.data());
    }
  }

 private:
  template <class Piece>
  void split_pairwise(int64_t begin, int64_t count, int64_t longest, char* out, Piece piece) const {
    if (count <= longest) return piece(begin, count, out);
    const int64_t half = how_.complex ? (count - count % 8) / 2 : count / 2 - count / 2 % 8;
    alignas(16) Item right{};
    split_pairwise(begin, half, longest, out, piece);
    split_pairwise(begin + half, count - half, longest, out ? right.data() : nullptr, piece);
    if (out) join(out, right.data());
  }

  void join(char* total, const char* partial) const {
    apply(total, 0, partial, 1);
    collect();
  }

  void apply(char* totals, intptr_t stride, const char* values, intptr_t count) const {
    char* arguments[] = {totals, const_cast<char*>(values), totals};
    const intptr_t strides[] = {stride, itemsize_, stride};
    how_.loop.function(arguments, &count, strides, how_.loop.data);
  }

  Program& program_;
  const Reduction& how_;
  const intptr_t itemsize_;
};

void reduce_run(const Statement& statement, Evaluator& evaluator, int64_t begin, int64_t length,
                char* out) {
  const Folder folder(statement);
  folder.split(begin, length, statement.program->block, out,
               [&](int64_t from, int64_t count, char* partial) {
                 folder.fold(evaluator.evaluate(from, count), count, partial);
                 folder.collect();
               });
}

// The outputs [first, last), each from one run.
void reduce_inner(const Statement& statement, int64_t first, int64_t last) {
  const int64_t length = statement.shape.size(statement.reduction->first, statement.shape.ndim);
  const int64_t itemsize = statement.target.itemsize;
  const int64_t together =
      length > statement.reduction->chunk ? 0 : statement.program->block / length;
  const Folder folder(statement);
  Evaluator evaluator(statement);
  char* out = statement.target.data + first * itemsize;
  for (int64_t runs; first < last; first += runs, out += runs * itemsize) {
    runs = std::clamp<int64_t>(together, 1, last - first);
    if (!together) {
      reduce_run(statement, evaluator, first * length, length, out);
      continue;
    }
    const char* const values = evaluator.evaluate(first * length, runs * length);
    for (int64_t i = 0; i < runs; ++i) {
      folder.fold(values + i * length * itemsize, length, out + i * itemsize);
    }
    folder.collect();
  }
}

// With the shape as (outer, reduced, width): the columns [left, right) at one index of the first.
void reduce_outer(const Statement& statement, Evaluator& evaluator, int64_t outer, int64_t left,
                  int64_t right) {
  const Reduction& how = *statement.reduction;
  const int64_t slices = statement.shape.size(how.first, how.last);
  const int64_t width = statement.shape.size(how.last, statement.shape.ndim);
  const int64_t itemsize = statement.target.itemsize, block = statement.program->block;
  const int64_t together = right - left == width ? std::max<int64_t>(block / width, 1) : 1;
  const Folder folder(statement);
  char* const totals = statement.target.data + outer * width * itemsize;
  for (int64_t slice = 0; slice < slices; slice += together) {
    const int64_t taken = std::min(together, slices - slice);
    for (int64_t column = left; column < right; column += block) {
      const int64_t count = std::min(block, right - column);
      const char* const values =
          evaluator.evaluate((outer * slices + slice) * width + column, taken * count);
      for (int64_t i = 0; i < taken; ++i) {
        folder.accumulate(totals + column * itemsize, values + i * count * itemsize, count,
                          slice + i == 0);
      }
      folder.collect();
    }
  }
}

}  // namespace

void reduce_rows(const Statement& statement, int64_t first, int64_t last) {
  const Reduction& how = *statement.reduction;
  const Shape& shape = statement.shape;
  const int64_t outer_per_row = shape.size(1, how.first);
  if (how.first > 0 && how.last == shape.ndim) {
    return reduce_inner(statement, first * outer_per_row, last * outer_per_row);
  }
  Evaluator evaluator(statement);
  if (how.last == shape.ndim) {
    for (int64_t part = first; part < last; ++part) {
      reduce_run(statement, evaluator, how.parts[part], how.parts[part + 1] - how.parts[part],
                 how.partials + part * sizeof(Item));
    }
  } else if (how.first == 0) {
    const int64_t columns = shape.size(how.last + 1, shape.ndim);
    reduce_outer(statement, evaluator, 0, first * columns, last * columns);
  } else {
    for (int64_t outer = first * outer_per_row; outer < last * outer_per_row; ++outer) {
      reduce_outer(statement, evaluator, outer, 0, shape.size(how.last, shape.ndim));
    }
  }
}

void cut_into_parts(Statement& statement) {
  std::vector<int64_t>& parts = statement.reduction->parts;
  Folder(statement).split(0, statement.shape.size(), kLongestPart, nullptr,
                          [&](int64_t begin, int64_t, char*) { parts.push_back(begin); });
  parts.push_back(statement.shape.size());
}

void join_parts(const Statement& statement) {
  std::feclearexcept(statement.program->watched);
  const char* partial = statement.reduction->partials;
  Folder(statement).split(0, statement.shape.size(), kLongestPart, statement.target.data,
                          [&](int64_t, int64_t, char* out) {
                            std::memcpy(out, partial, statement.target.itemsize);
                            partial += sizeof(Item);
                          });
}

}  // namespace tensormap::fused
