#include "kernels/fused/arithmetic.h"

#include <cfenv>
#include <cstring>

#include "kernels/fused/evaluator.h"
#include "kernels/instruction_sets.h"

namespace tensormap::fused {
namespace {

// An instruction's code is `form * kVerbs + verb`, or one of the three after those.
enum Verb : uint8_t {
  kLoad,
  kAdd,
  kSubtract,
  kSubtractFrom,
  kMultiply,
  kDivide,
  kDivideInto,
  kVerbs
};
enum Form : uint8_t { kArray, kScalar, kScaledArray, kForms };
enum : uint8_t { kNegate = int{kForms} * kVerbs, kSquare, kSpill };

constexpr int kMostArrays = 96;  // sources and spills
constexpr int kMostSpills = 16;
constexpr int kStrip = 8;  // vectors in the accumulator
constexpr int64_t kWidestVector = 64;

class Compiler {
 public:
  explicit Compiler(const Statement& statement)
      : statement_(statement), program_(*statement.program) {}

  // Leaves `value` in the accumulator, using the spills from `depth` on.
  void emit(Value value, int depth) {
    const Step& step = program_.steps[value];
    if (direct(value)) return apply(kLoad, value);
    if (step.arity == 1) {
      emit(step.inputs[0], depth);
      return push(step.arithmetic == Arithmetic::square ? kSquare : kNegate);
    }
    const Value left = step.inputs[0], right = step.inputs[1];
    if (direct(right)) {
      emit(left, depth);
      apply(verb_of(step.arithmetic, false), right);
    } else if (direct(left)) {
      emit(right, depth);
      apply(verb_of(step.arithmetic, true), left);
    } else {
      const int spill = static_cast<int>(statement_.sources.size()) + depth;
      program_.spills = std::max(program_.spills, depth + 1);
      emit(left, depth);
      push(kSpill, spill);
      emit(right, depth + 1);
      push(verb_of(step.arithmetic, true), spill);
    }
  }

 private:
  static Verb verb_of(Arithmetic operation, bool reversed) {
    if (operation == Arithmetic::add) return kAdd;
    if (operation == Arithmetic::multiply) return kMultiply;
    if (operation == Arithmetic::subtract) return reversed ? kSubtractFrom : kSubtract;
    return reversed ? kDivideInto : kDivide;
  }

  bool is(Value value, Step::Kind kind) const { return program_.steps[value].kind == kind; }
  // Of a constant times a source: which input is the source. Otherwise -1.
  int scaled_input(const Step& step) const {
    if (step.arithmetic != Arithmetic::multiply) return -1;
    for (int i : {0, 1}) {
      if (is(step.inputs[i], Step::Kind::load) && is(step.inputs[1 - i], Step::Kind::constant)) {
        return i;
      }
    }
    return -1;
  }
  // Whether one instruction can take it as its operand.
  bool direct(Value value) const {
    return !is(value, Step::Kind::loop) || scaled_input(program_.steps[value]) >= 0;
  }

  void apply(Verb verb, Value value) {
    const Step& step = program_.steps[value];
    if (step.kind == Step::Kind::load) return push(verb, step.source);
    if (step.kind == Step::Kind::constant) return push(kScalar * int{kVerbs} + verb, 0, value);
    const int i = scaled_input(step);
    push(kScaledArray * int{kVerbs} + verb, program_.steps[step.inputs[i]].source,
         step.inputs[1 - i]);
  }
  void push(int code, int array = 0, int scalar = 0) {
    program_.instructions.push_back(
        {static_cast<uint8_t>(code), static_cast<uint8_t>(array), static_cast<uint8_t>(scalar)});
  }

  const Statement& statement_;
  Program& program_;
};

// One piece of a row. An array's address advances along the row if its `moves` is all ones.
struct Piece {
  const Program* program;
  std::array<char*, kMostArrays> arrays;
  std::array<int64_t, kMostArrays> moves;
  char* out;
  int64_t bytes;
};

template <class T, int kBytes>
struct Machine {
  typedef T Vector __attribute__((vector_size(kBytes), aligned(sizeof(T)), may_alias));

  template <int kCount, int kForm, int kVerb>
  [[gnu::always_inline]] static void apply(Vector (&sum)[kCount], const Vector* array,
                                           const char* item) {
    T scalar{};
    if (kForm != kArray) std::memcpy(&scalar, item, sizeof(T));
    Vector repeated{};
    if (kForm != kArray) repeated = scalar - Vector{};  // which keeps the sign of a zero
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) {
      Vector x = repeated;
      if (kForm == kArray) x = array[i];
      if (kForm == kScaledArray) x *= array[i];
      if (kVerb == kLoad) sum[i] = x;
      if (kVerb == kAdd) sum[i] += x;
      if (kVerb == kSubtract) sum[i] -= x;
      if (kVerb == kSubtractFrom) sum[i] = x - sum[i];
      if (kVerb == kMultiply) sum[i] *= x;
      if (kVerb == kDivide) sum[i] /= x;
      if (kVerb == kDivideInto) sum[i] = x / sum[i];
    }
  }

  template <int kCount>
  [[gnu::always_inline]] static void strip(const Piece& piece, int64_t offset) {
    const Step* const steps = piece.program->steps.data();
    auto* const out = reinterpret_cast<Vector*>(piece.out + offset);
    Vector sum[kCount] = {};
    for (const Instruction& instruction : piece.program->instructions) {
      auto* const array = reinterpret_cast<Vector*>(piece.arrays[instruction.array] +
                                                    (offset & piece.moves[instruction.array]));
      const char* const item = steps[instruction.scalar].item.data();
      // clang-format off
#define TENSORMAP_CASE(form, verb) \
  case form * int{kVerbs} + verb: apply<kCount, form, verb>(sum, array, item); break;
#define TENSORMAP_CASES(form) \
  TENSORMAP_CASE(form, kLoad) TENSORMAP_CASE(form, kAdd) TENSORMAP_CASE(form, kSubtract) \
  TENSORMAP_CASE(form, kSubtractFrom) TENSORMAP_CASE(form, kMultiply) \
  TENSORMAP_CASE(form, kDivide) TENSORMAP_CASE(form, kDivideInto)
      switch (instruction.code) {
        TENSORMAP_CASES(kArray) TENSORMAP_CASES(kScalar) TENSORMAP_CASES(kScaledArray)
        case kNegate:
#pragma GCC unroll 8
          for (int i = 0; i < kCount; ++i) sum[i] = -sum[i];
          break;
        case kSquare:
#pragma GCC unroll 8
          for (int i = 0; i < kCount; ++i) sum[i] *= sum[i];
          break;
        case kSpill:
#pragma GCC unroll 8
          for (int i = 0; i < kCount; ++i) array[i] = sum[i];
          break;
        default: __builtin_unreachable();
      }
#undef TENSORMAP_CASES
#undef TENSORMAP_CASE
      // clang-format on
    }
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) out[i] = sum[i];
  }

  // The last strip steps back to end with the piece, and computes a few elements twice.
  template <int kCount>
  [[gnu::always_inline]] static void run_from(const Piece& piece, int64_t done) {
    constexpr int64_t kLength = kCount * kBytes;
    constexpr int64_t kLeftToShorter = kCount > 1 ? kLength / 2 : 0;
    for (; piece.bytes >= kLength && piece.bytes - done > kLeftToShorter; done += kLength) {
      strip<kCount>(piece, std::min(done, piece.bytes - kLength));
    }
    if constexpr (kCount > 1) run_from<kCount / 2>(piece, done);
  }

  // A store that straddles two cache lines costs several, so a long piece starts at a boundary.
  [[gnu::always_inline]] static void run(const Piece& piece) {
    const int64_t head = -reinterpret_cast<intptr_t>(piece.out) & (kBytes - 1);
    const bool aligns = head && piece.bytes >= 3 * kStrip * kBytes;
    if (aligns) strip<1>(piece, 0);
    run_from<kStrip>(piece, aligns ? head : 0);
  }
};

using Kernel = void (*)(const Piece&);

template <class T>
void run_baseline(const Piece& piece) {
  Machine<T, 16>::run(piece);
}

#if defined(__x86_64__)
template <class T>
[[gnu::target("avx2")]] void run_avx2(const Piece& piece) {
  Machine<T, 32>::run(piece);
}
template <class T>
[[gnu::target("avx512f")]] void run_avx512(const Piece& piece) {
  Machine<T, 64>::run(piece);
}
#endif

template <class T>
Kernel best_kernel() {
#if defined(__x86_64__)
  constexpr Kernel kByInstructionSet[] = {run_baseline<T>, run_avx2<T>, run_avx512<T>};
  return kByInstructionSet[kernels::instruction_sets().size() - 1];
#else
  return run_baseline<T>;
#endif
}

// The first of the axes that every operand walks with one stride.
int first_axis_of_row(const Statement& statement) {
  int axis = statement.shape.ndim - 1;
  const auto continues = [&](const Operand& operand) {
    return operand.strides[axis - 1] == operand.strides[axis] * statement.shape[axis];
  };
  while (axis > 0 && continues(statement.target) &&
         std::ranges::all_of(statement.sources, continues)) {
    --axis;
  }
  return axis;
}

int64_t offset_of(const Operand& operand, const Extents& index, int axes) {
  int64_t offset = 0;
  for (int axis = 0; axis < axes; ++axis) offset += index[axis] * operand.strides[axis];
  return offset;
}

}  // namespace

void compile_arithmetic(const Statement& statement) {
  Program& program = *statement.program;
  const int64_t itemsize = statement.target.itemsize;
  const auto fits = [&](const Step& step) {
    return step.itemsize == itemsize && (step.arity == 0 || step.arithmetic != Arithmetic::none);
  };
  const int64_t row = statement.shape.size(first_axis_of_row(statement), statement.shape.ndim);
  if (statement.reduction || program.mask >= 0 || row * itemsize < 2 * kWidestVector ||
      program.steps[program.result].arity == 0 || program.steps.size() > UINT8_MAX ||
      statement.sources.size() > kMostArrays - kMostSpills ||
      !std::ranges::all_of(program.steps, fits)) {
    return;
  }
  // On one long row, NumPy's loop does a lone operation as well, and in place without a copy.
  if (row == statement.shape.size() &&
      std::ranges::count(program.steps, Step::Kind::loop, &Step::kind) == 1)
    return;
  program.instructions.reserve(program.steps.size());
  Compiler(statement).emit(program.result, 0);
  if (program.spills > kMostSpills) program.instructions.clear();
}

int64_t run_arithmetic(const Statement& statement, int64_t begin, int64_t end) {
  const Program& program = *statement.program;
  const Shape& shape = statement.shape;
  const Operand& target = statement.target;
  const int64_t itemsize = target.itemsize;
  const int sources = static_cast<int>(statement.sources.size());
  const int outer = first_axis_of_row(statement), inner = shape.ndim - 1;
  const int64_t row = shape.size(outer, shape.ndim);
  const Kernel kernel = itemsize == 4 ? best_kernel<float>() : best_kernel<double>();

  // A buffer for each source that is not adjacent, one for the spills and one for the result.
  char* const buffers = scratch_buffers(sources + 2);
  char* const result = buffers + (sources + 1) * kBufferPitch;
  Piece piece;
  piece.program = &program;
  for (int i = 0; i < program.spills; ++i) {
    piece.arrays[sources + i] = buffers + sources * kBufferPitch + i * kStrip * kWidestVector;
    piece.moves[sources + i] = 0;
  }
  // A target that is also a source must be intact if the piece has to be done again.
  const bool in_place = std::ranges::find(statement.sources, target) != statement.sources.end();
  const bool buffered = in_place || target.strides[inner] != itemsize;
  // Each end of a piece stalls the stream from memory, so only a buffer limits its length.
  const auto is_adjacent = [&](const Operand& source) { return source.strides[inner] == itemsize; };
  const int64_t longest =
      !buffered && std::ranges::all_of(statement.sources, is_adjacent) ? row : program.block;

  Extents index{};
  for (int64_t rest = begin / row, axis = outer - 1; axis >= 0; rest /= shape[axis--]) {
    index[axis] = rest % shape[axis];
  }
  int64_t column = begin % row, next = begin;
  while (next < end) {
    const int64_t left = std::min(end - next, row - column);
    if (left * itemsize < kWidestVector) break;
    const int64_t count = left <= longest ? left : std::min(longest, left - 64);
    for (int i = 0; i < sources; ++i) {
      const Operand& source = statement.sources[i];
      const int64_t stride = source.strides[inner];
      char* const from = source.data + offset_of(source, index, outer) + column * stride;
      piece.moves[i] = stride ? -1 : 0;
      piece.arrays[i] = stride == itemsize ? from : buffers + i * kBufferPitch;
      if (stride == itemsize) continue;
      copy_strided(piece.arrays[i], itemsize, from, stride, itemsize,
                   stride ? count : std::min(count, kStrip * kWidestVector / itemsize));
    }
    char* const to = target.data + offset_of(target, index, outer) + column * target.strides[inner];
    piece.out = buffered ? result : to;
    piece.bytes = count * itemsize;
    kernel(piece);
    if (in_place && std::fetestexcept(program.watched)) break;
    if (buffered) copy_strided(to, target.strides[inner], result, itemsize, itemsize, count);

    next += count;
    if ((column += count) < row) continue;
    column = 0;
    for (int axis = outer - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) index[axis] = 0;
  }
  if (!std::fetestexcept(program.watched)) return next;
  std::feclearexcept(program.watched);
  return in_place ? next : begin;
}

}  // namespace tensormap::fused
