#include "layout/bounded_sum.h"

#include <algorithm>
#include <numeric>

namespace tensormap {
namespace {

using Wide = unsigned __int128;
constexpr size_t kMaxTerms = 2 * kMaxAxes;
constexpr uint64_t kNever = UINT64_MAX;
constexpr uint64_t kFewValues = 4;  // trying this many is cheaper than any gcd
constexpr uint64_t kGcdCost = 4;

uint64_t minus_or_zero(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

// The `count` multiples of `step`, from step * least, that lie in a range.
struct Multiples {
  Multiples(uint64_t step_, uint64_t low, uint64_t high)
      : step(step_), least(low ? (low - 1) / step + 1 : 0) {
    count = minus_or_zero(high / step + 1, least);
  }
  uint64_t step, least, count;
};

class Search {
 public:
  explicit Search(uint64_t& budget) : budget_(budget) { below_[0] = 0; }

  void add_term(const Axis& term) {
    stride_[size_] = term.stride;
    below_[size_ + 1] = below_[size_] + term.reach;
    ++size_;
  }

  Verdict run(uint64_t low, uint64_t high) {
    if (reaches(0, size_, low, high)) return Verdict::overlap;
    return exhausted_ ? Verdict::unknown : Verdict::disjoint;
  }

  // After a success: stride * x of each term.
  uint64_t value[kMaxTerms];

 private:
  uint64_t reach(size_t begin, size_t end) const { return below_[end] - below_[begin]; }

  bool spend(uint64_t work) {
    exhausted_ |= budget_ < work;
    budget_ = minus_or_zero(budget_, work);
    return !exhausted_;
  }

  // The values of terms [cut, end), all multiples of `step`, that terms [begin, cut) might bring
  // into [low, high].
  Multiples upper_values(size_t begin, size_t cut, size_t end, uint64_t step, uint64_t low,
                         uint64_t high) const {
    return {step, minus_or_zero(low, reach(begin, cut)), std::min(high, reach(cut, end))};
  }

  // Whether terms [begin, end) have a sum in [low, high].
  bool reaches(size_t begin, size_t end, uint64_t low, uint64_t high) {
    if (begin == end) return low == 0;
    if (!spend(2)) return false;
    size_t cut = end - 1;
    Multiples values = upper_values(begin, cut, end, stride_[cut], low, high);
    if (values.count > kFewValues && cut > begin) {
      if (end - begin == 2) return pair_reaches(begin, values, low, high);
      uint64_t step = stride_[cut];
      for (size_t other = cut; other-- > begin && values.count > 0;) {
        if (!spend(kGcdCost + 2)) return false;
        step = std::gcd(step, stride_[other]);
        const Multiples others = upper_values(begin, other, end, step, low, high);
        // A cut below every term is only a test of their gcd: it leaves the problem as it was.
        if (others.count < (other > begin ? values.count : 1)) values = others, cut = other;
      }
    }
    // From the middle outwards, since that is where the other terms have the most ways to fit.
    for (uint64_t i = 0; i < values.count && !exhausted_; ++i) {
      const uint64_t middle = values.least + values.count / 2;
      const uint64_t sum = values.step * (i % 2 ? middle - i / 2 - 1 : middle + i / 2);
      if (!reaches(begin, cut, minus_or_zero(low, sum), high - sum)) continue;
      value[cut] = sum;
      if (cut + 1 == end || reaches(cut, end, sum, sum)) return true;
    }
    return false;
  }

  // Terms `at` and `at + 1`, with strides b and a, where a * x is one of `values`. The multiple of
  // b just under high - a * x is in range if (high - a * x) mod b <= high - low.
  bool pair_reaches(size_t at, const Multiples& values, uint64_t low, uint64_t high) {
    const uint64_t b = stride_[at], a = values.step, width = high - low;
    const uint64_t rest = (high - a * values.least) % b;
    const uint64_t more = rest <= width ? 0 : first_in_range(a % b, b, rest - width, rest);
    if (more >= values.count) return false;
    value[at + 1] = a * (values.least + more);
    value[at] = std::min((high - value[at + 1]) / b * b, reach(at, at + 1));
    return true;
  }

  // The least x with low <= a * x mod m <= high, or kNever. Needs a < m and 0 < low <= high < m.
  uint64_t first_in_range(uint64_t a, uint64_t m, uint64_t low, uint64_t high) {
    if (a == 0 || !spend(3)) return kNever;
    const uint64_t x = (low - 1) / a + 1;
    if (a * x <= high) return x;
    // No multiple of a is in range, so a * x wraps y > 0 times. Then m * y mod a lies in the
    // range mirrored modulo a, which is the same question about smaller numbers.
    const uint64_t y = first_in_range(m % a, a, a * x - high, a * x - low);
    return y == kNever ? kNever : static_cast<uint64_t>((Wide{m} * y + low - 1) / a + 1);
  }

  uint64_t& budget_;
  bool exhausted_ = false;
  size_t size_ = 0;
  uint64_t stride_[kMaxTerms];
  uint64_t below_[kMaxTerms + 1];  // below_[i]: the reach of terms [0, i)
};

}  // namespace

Verdict solve(const BoundedSum& problem, uint64_t& budget, uint64_t* x) {
  const auto& terms = problem.terms;
  uint64_t slack = problem.slack;
  size_t folded = 0;
  for (; folded < terms.size() && terms[folded].stride - 1 <= slack; ++folded) {
    slack += terms[folded].reach;
  }

  Axis merged[kMaxTerms];
  uint8_t home[kMaxTerms];  // the merged term that each term went into
  size_t count = 0;
  for (size_t i = folded; i < terms.size(); ++i) {
    size_t into = 0;
    while (into < count && !merged[into].absorbs(terms[i])) ++into;
    if (into == count) merged[count++] = {terms[i].stride, 0};
    merged[into].reach += terms[i].reach;
    home[i] = into;
  }

  Search search(budget);
  for (size_t i = 0; i < count; ++i) search.add_term(merged[i]);
  const Verdict verdict = search.run(minus_or_zero(problem.target, slack), problem.target);
  if (verdict != Verdict::overlap || !x) return verdict;

  // Terms were merged only where they left no gap, so taking the largest first undoes it.
  uint64_t in_slack = problem.target;
  for (size_t i = 0; i < count; ++i) in_slack -= search.value[i];
  for (size_t i = terms.size(); i-- > 0;) {
    uint64_t& left = i < folded ? in_slack : search.value[home[i]];
    x[i] = std::min(left, terms[i].reach) / terms[i].stride;
    left -= x[i] * terms[i].stride;
  }
  return verdict;
}

}  // namespace tensormap
