// Runs a statement's program on one block of elements after another.
#pragma once

#include "kernels/fused/statement.h"

namespace tensormap::fused {

// The distance between buffers. The gap keeps them from sharing cache sets, and from looking like
// overlapping arrays to NumPy 2.0, which counts adjacent ones as such.
inline constexpr int64_t kBufferPitch = kBlockBytes + 320;

// Room for `count` buffers, which is the calling thread's until it asks again.
char* scratch_buffers(int count);

// Moves the watched floating-point exceptions from the processor to `raised`.
void collect_exceptions(int watched, uint8_t& raised);

// Among floats of 4 or 8 bytes.
bool has_negative_zero(const char* values, int64_t itemsize, int64_t count);

// A thread has one at a time.
class Evaluator {
 public:
  explicit Evaluator(const Statement& statement);

  // The length of the runs that blocks should keep within, so that operands are used in place.
  int64_t best_run(const View& target) const;
  // Whether `evaluate` can put these elements in their place with one call of a loop, however many.
  bool needs_no_buffer(int64_t begin, int64_t count) const;
  // The size of the block that starts at `begin`.
  int64_t next_count(int64_t begin, int64_t end, int64_t run) const;

  // The result for the elements [begin, begin + count), valid until the next call. It may have
  // been put in `place`.
  const char* evaluate(int64_t begin, int64_t count, char* place = nullptr);
  const char* mask() const { return values_[program_.mask]; }

 private:
  bool may_write(const Step& step, const char* place, int64_t count) const;
  void compute(Step& step, char* out, int64_t count);

  Program& program_;
  char* const buffers_;
  std::vector<View>& sources_;
  std::vector<char*>& values_;
  int64_t selected_ = 0;  // elements in the block whose mask is true
};

}  // namespace tensormap::fused
