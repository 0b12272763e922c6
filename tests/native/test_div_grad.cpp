// Every compiled loop that this CPU can run, against the definition in long double. Each array has
// an allocation of exactly its size, so that AddressSanitizer sees any access beyond it.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "check.h"
#include "kernels/div_grad.h"
#include "kernels/float_mode.h"
#include "kernels/thread_pool.h"

using namespace tensormap::kernels;

namespace {

using Shape = std::vector<int64_t>;
using Real = long double;

thread_local std::mt19937_64 random_bits;

struct Format {
  DType dtype;
  int exponent_bits, fraction_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }

  Real decode(uint64_t bits) const {
    const Real sign = bits >> (exponent_bits + fraction_bits) & 1 ? -1 : 1;
    const int exponent = bits >> fraction_bits & (2 * bias() + 1);
    const uint64_t one = uint64_t{1} << fraction_bits, fraction = bits & (one - 1);
    if (exponent > 2 * bias()) return fraction ? NAN : sign * INFINITY;
    return sign * std::ldexp(Real(fraction + (exponent ? one : 0)),
                             std::max(exponent, 1) - bias() - fraction_bits);
  }

  // One number in `odds` is any bit pattern at all, or zero. The others are from 1/2 to 2 in size.
  uint64_t draw(int odds) const {
    const uint64_t bits = random_bits(), field = uint64_t(2 * bias() + 1) << fraction_bits;
    if (odds && random_bits() % odds == 0) return random_bits() % 16 ? bits : 0;
    return (bits & ~field) | uint64_t(bias() - random_bits() % 2) << fraction_bits;
  }

  Real ulp(Real value) const {
    return std::ldexp(Real(1), std::max(std::ilogb(value), 1 - bias()) - fraction_bits);
  }

  // Infinity stands for everything beyond the finite numbers.
  bool within(Real got, Real exact, Real allowed) const {
    if (!std::isfinite(exact)) return std::isnan(exact) ? std::isnan(got) : got == exact;
    if (!std::isinf(got)) return std::abs(got - exact) <= allowed;
    const Real top = std::ldexp(Real(1), bias() + 1), largest = top - ulp(top / 2);
    return (got < 0 ? -exact : exact) + allowed >= largest;
  }
};

constexpr Format kFormats[] = {{DType::float16, 5, 10},
                               {DType::bfloat16, 8, 7},
                               {DType::float32, 8, 23},
                               {DType::float64, 11, 52}};

enum class Order { c, fortran, backwards_with_gaps };

class Array {
 public:
  Array(const Format& format, Shape shape, Order order, int misalignment, int odds)
      : format_(format), item_(item_size(format.dtype)), shape_(shape), strides_(shape) {
    const int ndim = static_cast<int>(shape.size());
    int64_t step = order == Order::backwards_with_gaps ? -2 * item_ : item_;
    for (int i = 0; i < ndim; ++i) {
      const int axis = order == Order::fortran ? i : ndim - 1 - i;
      strides_[axis] = step;
      step *= shape[axis];
      size_ *= shape[axis];
    }
    const int64_t bytes = size_ == 0 ? 0 : step > 0 ? step : -step - item_;
    memory_ = std::vector<char>(misalignment + bytes, kGuard);
    first_ = misalignment + (step < 0 ? bytes - item_ : 0);
    for (int64_t i = 0; i < size_; ++i) {
      const uint64_t bits = format.draw(odds);
      std::memcpy(&memory_[offset(i)], &bits, item_);
    }
  }

  Operand operand() {
    return {memory_.data() + first_, static_cast<int>(shape_.size()), shape_.data(),
            strides_.data()};
  }

  const std::vector<char>& bytes() const { return memory_; }

  std::vector<Real> values() const {
    std::vector<Real> values;
    for (int64_t i = 0; i < size_; ++i) {
      uint64_t bits = 0;
      std::memcpy(&bits, &memory_[offset(i)], item_);
      values.push_back(format_.decode(bits));
    }
    return values;
  }

  bool guards_intact() const {
    std::vector<char> rest = memory_;
    for (int64_t i = 0; i < size_; ++i) std::memset(&rest[offset(i)], kGuard, item_);
    return std::ranges::all_of(rest, [](char byte) { return byte == kGuard; });
  }

 private:
  static constexpr char kGuard = 0x5a;

  int64_t offset(int64_t index) const {
    int64_t offset = first_;
    for (size_t axis = shape_.size(); axis--; index /= shape_[axis]) {
      offset += index % shape_[axis] * strides_[axis];
    }
    return offset;
  }

  Format format_;
  int item_;
  Shape shape_, strides_;
  int64_t size_ = 1, first_;
  std::vector<char> memory_;
};

struct Case {
  Shape x1, x2;  // with as many axes as each other
  Order dy_order = Order::c, out_order = Order::c;
  int misalignment = 0, odds = 0;
  bool accumulate = false;
  std::array<bool, 2> needs = {true, true};
};

class Problem {
 public:
  Problem(const Format& format, const Case& shapes) : format_(format), case_(shapes) {
    for (size_t i = 0; i < case_.x1.size(); ++i) {
      whole_.push_back(case_.x1[i] == 1 ? case_.x2[i] : case_.x1[i]);
    }
    const int shift = case_.misalignment;
    arrays_.emplace_back(format, whole_, case_.dy_order, shift, case_.odds);
    arrays_.emplace_back(format, case_.x1, Order::c, shift * 3 % 64, case_.odds);
    arrays_.emplace_back(format, case_.x2, Order::c, shift * 5 % 64, case_.odds);
    arrays_.emplace_back(format, case_.x1, case_.out_order, shift * 7 % 64, 0);
    arrays_.emplace_back(format, case_.x2, case_.out_order, shift * 9 % 64, 0);
  }

  // The arrays after a call on copies of them.
  std::vector<Array> solve(const Loops& loops, std::vector<int> cores = {0}) const {
    std::vector<Array> arrays = arrays_;
    DivGrad call{format_.dtype, {}, case_.accumulate};
    call.needs = case_.needs;
    for (int role = 0; role < kRoles; ++role) {
      call.operands[role] = arrays[role].operand();
      if (!call.touches(role)) call.operands[role].data = nullptr;
    }
    check_inputs(call);
    check_outputs(call);
    PoolTeam team(std::move(cores));
    div_grad(call, team, loops);
    return arrays;
  }

  void check_every_path() const {
    const Expected expected[] = {expect(0), expect(1)};
    for (const InstructionSet& set : instruction_sets()) {
      const std::vector<Array> after = solve(*set.loops);
      for (int role : {kDy, kX1, kX2}) CHECK(after[role].bytes() == arrays_[role].bytes());
      for (int g : {0, 1}) {
        if (!case_.needs[g]) continue;
        CHECK(after[kDx1 + g].guards_intact());
        const std::vector<Real> got = after[kDx1 + g].values();
        for (size_t i = 0; i < got.size(); ++i) {
          if (format_.within(got[i], expected[g].exact[i], expected[g].allowed[i])) continue;
          std::fprintf(stderr, "%s, dtype %d, %s by %s: dx%d[%zu] is %Lg, not %Lg\n", set.name,
                       static_cast<int>(format_.dtype), format_shape(case_.x1).c_str(),
                       format_shape(case_.x2).c_str(), g + 1, i, got[i], expected[g].exact[i]);
          std::abort();
        }
      }
    }
  }

 private:
  struct Expected {
    std::vector<Real> exact, allowed;
  };

  // The element of an input that meets element `index` of dy.
  int64_t source(const Shape& shape, int64_t index) const {
    int64_t result = 0, step = 1;
    for (size_t axis = shape.size(); axis--; index /= whole_[axis], step *= shape[axis]) {
      if (shape[axis] > 1) result += index % whole_[axis] * step;
    }
    return result;
  }

  Expected expect(int g) const {
    const auto dy = arrays_[kDy].values(), x1 = arrays_[kX1].values(), x2 = arrays_[kX2].values();
    const auto old = arrays_[kDx1 + g].values();
    std::vector<Real> exact(old.size()), sizes(old.size()), allowed;
    for (size_t i = 0; i < dy.size(); ++i) {
      const int64_t at[] = {source(case_.x1, i), source(case_.x2, i)};
      const Real divisor = x2[at[1]];
      const Real term = g == 0 ? dy[i] / divisor : -dy[i] * x1[at[0]] / (divisor * divisor);
      exact[at[g]] += term;
      sizes[at[g]] += std::abs(term);
    }
    const bool summed = old.size() != dy.size();
    const Real ulps = summed ? 1 : g == 0 ? 0.501 : format_.fraction_bits < 16 ? 1 : 3;
    const Real eps = !summed ? 0 : format_.dtype == DType::float64 ? 0x1p-52 : 0x1p-23;
    for (size_t i = 0; i < old.size(); ++i) {
      const bool finite = std::isfinite(exact[i]);
      allowed.push_back(finite ? ulps * format_.ulp(exact[i]) + 4 * eps * sizes[i] : 0);
      if (case_.accumulate) allowed[i] += format_.ulp(exact[i] += old[i]);
    }
    return {exact, allowed};
  }

  Format format_;
  Case case_;
  Shape whole_;
  std::vector<Array> arrays_;
};

// Each pair of sinks, and each loop for short rows, with the long axis `n` elements long.
std::vector<Case> patterns(int64_t n) {
  std::vector<Case> cases = {{{n}, {n}}, {{2, 1, n}, {1, 2, n}}};
  const auto both_ways = [&](Shape a, Shape b) { cases.insert(cases.end(), {{a, b}, {b, a}}); };
  both_ways({n}, {1});
  both_ways({2, n}, {1, n});
  both_ways({5, 1}, {1, n});
  const int64_t group = 2 + n % 3;
  both_ways({n, group}, {n, 1});
  both_ways({n, group}, {1, group});
  return cases;
}

void every_length(const Format& format) {
  for (int64_t n = 0; n <= 67; ++n) {
    for (Case test : patterns(n)) {
      test.accumulate = random_bits() % 3 == 0;
      Problem(format, test).check_every_path();
    }
  }
}

void every_alignment(const Format& format) {
  for (int misalignment = 1; misalignment < 64; ++misalignment) {
    for (Case test : patterns(1 + random_bits() % 35)) {
      test.misalignment = misalignment;
      Problem(format, test).check_every_path();
    }
  }
}

void other_orders(const Format& format) {
  for (int64_t rows : {2, 3, 4, 5, 9, 35}) {
    for (int64_t columns : {2, 3, 4, 8, 19}) {
      for (Order order : {Order::fortran, Order::backwards_with_gaps}) {
        const Shape full{rows, columns};
        Problem(format, {full, full, order}).check_every_path();
        Problem(format, {full, {1, columns}, Order::c, order, 0, 0, true}).check_every_path();
      }
    }
  }
}

void whole_range(const Format& format) {
  for (int odds : {1, 100}) {
    for (Case test : patterns(400 + odds)) {
      test.odds = odds;
      Problem(format, test).check_every_path();
    }
  }
}

// The operands that one gradient does not touch are null.
void one_gradient(const Format& format) {
  for (int64_t n : {0, 1, 7, 16, 33, 50, 67, 68, 2100}) {
    for (Case test : patterns(n)) {
      test.needs = {random_bits() % 2 == 0, false};
      test.needs[1] = !test.needs[0];
      test.odds = n % 2 * 100;
      Problem(format, test).check_every_path();
    }
  }
}

bool same_outputs(const std::vector<Array>& a, const std::vector<Array>& b) {
  return a[kDx1].bytes() == b[kDx1].bytes() && a[kDx2].bytes() == b[kDx2].bytes();
}

// Several callers at once, on sums that span tiles.
void same_bits_on_any_cores(const Format& format) {
  const auto call = [&](Case test) {
    const Problem problem(format, test);
    const Loops& loops = *instruction_set().loops;
    const auto alone = problem.solve(loops);
    for (int count : {2, 3, 8}) {
      CHECK(same_outputs(alone, problem.solve(loops, std::vector<int>(count, -1))));
    }
  };
  const JoiningThread first(call, Case{{130, 1}, {1, 4200}}), second(call, Case{{9001, 3}, {1, 3}});
  Problem(format, {{70, 1}, {1, 301}}).check_every_path();
}

void rounding_mode_is_ignored_and_kept() {
  const Problem problem(kFormats[2], {{3, 100}, {1, 100}});
  const Loops& loops = *instruction_set().loops;
  const auto expected = problem.solve(loops);
  std::fesetround(FE_UPWARD);
  CHECK(same_outputs(expected, problem.solve(loops)));
  CHECK(std::fegetround() == FE_UPWARD);
  std::fesetround(FE_TONEAREST);
}

}  // namespace

int main() {
  const DefaultFloatMode mode;  // Windows starts x87 with 53 bits
  for (const Format& format : kFormats) {
    // Apple's arm64 has no type for the definition. TENSORMAP_PORTABLE tests its code elsewhere.
    if (format.dtype == DType::float64 && sizeof(Real) == sizeof(double)) continue;
    every_length(format);
    every_alignment(format);
    other_orders(format);
    whole_range(format);
    one_gradient(format);
    same_bits_on_any_cores(format);
  }
  rounding_mode_is_ignored_and_kept();
  for (const InstructionSet& set : instruction_sets()) std::printf("checked %s\n", set.name);
}
