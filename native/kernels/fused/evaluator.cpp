#include "kernels/fused/evaluator.h"

#include <cfenv>
#include <cstring>

namespace tensormap::fused {
namespace {

constexpr int64_t kShortestRunBytes = 1024;  // below which gathering beats a call for each run
constexpr int64_t kUniformPitch = 64;

struct alignas(64) Line {
  char bytes[64];
};

struct Scratch {
  std::vector<Line> lines;
  std::vector<View> sources;
  std::vector<char*> values;
};
thread_local Scratch scratch;

template <int64_t kSize>
using Word = std::conditional_t<
    kSize == 1, uint8_t,
    std::conditional_t<kSize == 2, uint16_t, std::conditional_t<kSize == 4, uint32_t, uint64_t>>>;

// By bit masks, which vectorise and which a random condition does not slow down.
template <int64_t kSize, bool kUniformYes, bool kUniformNo>
void blend(const char* __restrict mask, const char* yes, const char* no, char* out, int64_t count) {
  using W = Word<kSize>;
  for (int64_t i = 0; i < count; ++i) {
    const W keep = static_cast<W>(-W{mask[i] != 0});
    for (int64_t part = 0; part < kSize; part += sizeof(W)) {
      W a, b;
      std::memcpy(&a, yes + (kUniformYes ? 0 : i * kSize) + part, sizeof(W));
      std::memcpy(&b, no + (kUniformNo ? 0 : i * kSize) + part, sizeof(W));
      const W chosen = static_cast<W>((a & keep) | (b & ~keep));
      std::memcpy(out + i * kSize + part, &chosen, sizeof(W));
    }
  }
}

template <class Bits>
bool has_only_sign(const char* values, int64_t count) {
  int found = 0;
  for (int64_t i = 0; i < count; ++i) {
    Bits bits;
    std::memcpy(&bits, values + i * sizeof(Bits), sizeof(Bits));
    found |= bits == Bits{1} << (8 * sizeof(Bits) - 1);
  }
  return found;
}

}  // namespace

bool has_negative_zero(const char* values, int64_t itemsize, int64_t count) {
  return itemsize == 4 ? has_only_sign<uint32_t>(values, count)
                       : has_only_sign<uint64_t>(values, count);
}

char* scratch_buffers(int count) {
  const size_t lines = count * kBufferPitch / sizeof(Line);
  if (scratch.lines.size() < lines) scratch.lines.resize(lines);
  return reinterpret_cast<char*>(scratch.lines.data());
}

void collect_exceptions(int watched, uint8_t& raised) {
  static_assert(FE_ALL_EXCEPT <= UINT8_MAX);
  const int flags = std::fetestexcept(watched);
  if (!flags) return;
  __atomic_fetch_or(&raised, flags, __ATOMIC_RELAXED);  // Apple's library got atomic_ref in 2025
  std::feclearexcept(flags);
}

Evaluator::Evaluator(const Statement& statement)
    : program_(*statement.program),
      buffers_(
          scratch_buffers(program_.buffers + 1 +
                          static_cast<int>(program_.steps.size() * kUniformPitch / kBufferPitch))),
      sources_(scratch.sources),
      values_(scratch.values) {
  sources_.clear();
  for (const Operand& source : statement.sources) sources_.emplace_back(source, statement.shape);
  values_.resize(program_.steps.size());
  for (size_t value = 0; value < values_.size(); ++value) {
    Step& step = program_.steps[value];
    if (!step.uniform) continue;
    char* const out = buffers_ + program_.buffers * kBufferPitch + value * kUniformPitch;
    values_[value] = out;
    if (step.kind == Step::Kind::constant) {
      std::memcpy(out, step.item.data(), step.item.size());
    } else if (step.kind == Step::Kind::load) {
      std::memcpy(out, statement.sources[step.source].data, step.itemsize);
    } else {
      compute(step, out, 1);
    }
  }
}

int64_t Evaluator::best_run(const View& target) const {
  int64_t run = target.run();
  for (const View& source : sources_) run = std::min(run, source.run());
  return run * (kBlockBytes / program_.block) < kShortestRunBytes ? INT64_MAX : run;
}

bool Evaluator::needs_no_buffer(int64_t begin, int64_t count) const {
  const Step& result = program_.steps[program_.result];
  if (result.kind != Step::Kind::loop || result.sensitive || program_.mask >= 0) return false;
  return std::ranges::all_of(program_.steps, [&](const Step& step) {
    return step.uniform || &step == &result ||
           (step.kind == Step::Kind::load && sources_[step.source].adjacent(begin, count));
  });
}

int64_t Evaluator::next_count(int64_t begin, int64_t end, int64_t run) const {
  const int64_t left = std::min(end - begin, run - begin % run);
  if (left <= program_.block) return left;
  // Two halves, rather than a full block and a sliver.
  return left < 2 * program_.block ? (left / 2 + 15) / 16 * 16 : program_.block;
}

const char* Evaluator::evaluate(int64_t begin, int64_t count, char* place) {
  for (Value value = 0; value < std::ssize(values_); ++value) {
    Step& step = program_.steps[value];
    if (step.uniform) continue;
    char* out = buffers_ + step.buffer * kBufferPitch;
    if (place && value == program_.result && may_write(step, place, count)) out = place;
    if (step.kind != Step::Kind::load) {
      compute(step, out, count);
    } else if (char* const in_place = sources_[step.source].adjacent(begin, count)) {
      out = in_place;
    } else {
      sources_[step.source].gather(begin, count, out);
    }
    values_[value] = out;
  }
  return values_[program_.result];
}

bool Evaluator::may_write(const Step& step, const char* place, int64_t count) const {
  const auto near = [&](Value input) {
    const auto distance =
        std::abs(reinterpret_cast<intptr_t>(values_[input]) - reinterpret_cast<intptr_t>(place));
    const int64_t itemsize = program_.steps[input].itemsize;
    if (distance == 0) return itemsize != step.itemsize || count == 1;
    return distance <= count * std::max<int64_t>(itemsize, step.itemsize) + kUniformPitch;
  };
  return !step.sensitive ||
         std::none_of(step.inputs.begin(), step.inputs.begin() + step.arity, near);
}

void Evaluator::compute(Step& step, char* out, int64_t count) {
  std::array<char*, kMostInputs + 1> in{};
  std::array<intptr_t, kMostInputs + 1> strides{};
  for (int i = 0; i < step.arity; ++i) {
    const Step& input = program_.steps[step.inputs[i]];
    in[i] = values_[step.inputs[i]];
    strides[i] = input.uniform ? 0 : input.itemsize;
  }
  const intptr_t length = step.selected ? selected_ : count;
  switch (step.kind) {
    case Step::Kind::loop:
      for (int i = 0; step.watch_zeros && i < step.arity; ++i) {
        if (has_negative_zero(in[i], step.itemsize, strides[i] ? length : 1))
          program_.doubtful = true;
      }
      in[step.arity] = out;
      strides[step.arity] = step.itemsize;
      if (length) step.loop.function(in.data(), &length, strides.data(), step.loop.data);
      if (!step.quiet) collect_exceptions(program_.watched, step.raised);
      return;
    case Step::Kind::cast:
      if (!step.cast(in[0], out, length)) program_.doubtful = true;
      return collect_exceptions(program_.watched, step.raised);
    case Step::Kind::where:
      return with_itemsize(step.itemsize, [&](auto size) {
        const int chosen = *in[0] ? 1 : 2;
        if (!strides[0]) {
          if (out != in[chosen]) copy_strided(out, size, in[chosen], strides[chosen], size, length);
          return;
        }
        constexpr int64_t kSize = size();
        const auto loop = strides[1] ? (strides[2] ? blend<kSize, 0, 0> : blend<kSize, 0, 1>)
                                     : (strides[2] ? blend<kSize, 1, 0> : blend<kSize, 1, 1>);
        loop(in[0], in[1], in[2], out, length);
      });
    case Step::Kind::select:
      selected_ = pack_where(out, in[0], in[1], strides[1], step.itemsize, count);
      return;
    case Step::Kind::load:
    case Step::Kind::constant:
      return;
  }
}

}  // namespace tensormap::fused
