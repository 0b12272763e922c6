// A fused expression: a list of steps, each of which makes one value from earlier ones.
//
// NumPy evaluates `a * b + c` as one pass over memory for each operator. A program makes the same
// calls to the same inner loops, but on a block of a few kilobytes at a time, so that intermediate
// values stay in the first-level cache. An elementwise loop gives each element the same bits
// wherever the block is cut. It may not do so for every stride, so a loop is only ever given
// adjacent elements or one repeated value.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "kernels/fused/casts.h"

namespace tensormap::fused {

// NumPy's inner loop of a ufunc.
using LoopFunction = void (*)(char** arguments, const intptr_t* count, const intptr_t* strides,
                              void* data);

struct Loop {
  LoopFunction function = nullptr;
  void* data = nullptr;
};

// Loops on float32 or float64 whose result IEEE 754 fixes, so that ours may stand in for them.
enum class Arithmetic : uint8_t { none, add, subtract, multiply, divide, negative, square };

inline constexpr int kMostInputs = 7;
using Value = int16_t;  // the index of the step that makes it
using Item = std::array<char, 32>;

struct Step {
  enum class Kind : uint8_t {
    load,      // from `source`
    constant,  // `item`
    loop,
    cast,
    where,   // inputs: a mask, the value where it is true, and the value elsewhere
    select,  // inputs: a mask, and the value whose chosen elements are packed together
  };

  Kind kind = Kind::constant;
  uint8_t itemsize = 0;
  uint8_t arity = 0;
  Arithmetic arithmetic = Arithmetic::none;
  bool uniform = false;   // one value for all elements
  bool selected = false;  // only the elements that a `select` chose
  // Its loop may give other bits when its output lies next to an input.
  bool sensitive = false;
  bool quiet = false;        // its loop leaves no floating-point exception
  bool watch_zeros = false;  // which of 0.0 and -0.0 it picks depends on the position
  uint8_t raised = 0;        // floating-point exceptions, as FE_* bits. Tiles add to it atomically
  int16_t source = 0;
  int16_t buffer = -1;
  int16_t origin = -1;  // the caller's number for the operation that answers for `raised`
  std::array<Value, kMostInputs> inputs{};
  Loop loop;
  CastFunction cast = nullptr;
  alignas(16) Item item{};
};

// One instruction of the accumulator machine in arithmetic.h.
struct Instruction {
  uint8_t code;
  uint8_t array;   // a source, or after those a spilled value
  uint8_t scalar;  // the step of a constant
};

struct Program {
  std::vector<Step> steps;
  Value result = 0;
  Value mask = -1;  // if there is one, only the elements where it is true are stored
  int watched = 0;  // the floating-point exceptions that the caller wants to hear of
  int cost = 0;     // the work for one element: see Thresholds
  uint8_t raised_by_reduction = 0;

  // If set, a tile is run through it. It returns false if a loop reported an error of its own.
  bool (*supervise)(void (*tile)(void*), void* context) = nullptr;
  // Set by a tile whose outcome may not be NumPy's, so the caller must ask NumPy.
  std::atomic<bool> doubtful{false};

  // Set by `finish`.
  int buffers = 0;
  int64_t block = 0;  // elements
  std::vector<Instruction> instructions;
  int spills = 0;

  Value add(Step step);
  void finish();
};

inline constexpr int64_t kBlockBytes = 16384;

}  // namespace tensormap::fused
