#include "layout/overlap.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>

namespace tensormap {
namespace {

constexpr const char* kMethodNames[] = {"exact", "bbox", "hbb", "gcd"};
constexpr const char* kTierNames[kTiers] = {"empty", "storage", "bounds", "history",
                                            "dense", "lattice", "search", "budget"};

Answer walk_histories(const Footprint& a, const Footprint& b) {
  const auto [a_first, a_last] = a.root_bounds();
  const auto [b_first, b_last] = b.root_bounds();
  if (a_last < b_first || b_last < a_first) return {Verdict::disjoint, Tier::history, 0};
  uint32_t step = 1;
  const History a_steps = a.history(), b_steps = b.history();
  for (; step < std::min(a_steps.size(), b_steps.size()); ++step) {
    const Step &p = a_steps[step], &q = b_steps[step];
    if (!p.is_view() || !q.is_view()) {
      if (p != q) break;
    } else if (p.last < q.first || q.last < p.first) {
      return {Verdict::disjoint, Tier::history, step};
    }
  }
  return {Verdict::unknown, Tier::history, step};
}

// Counting a's bytes up from its first and b's down from its last, they share one if the two
// counts add up to b.last - a.first. The runs make up the slack, and the axes the rest.
uint64_t target(const Footprint& a, const Footprint& b) { return b.last - a.first; }
uint64_t slack(const Footprint& a, const Footprint& b) { return (a.run - 1) + (b.run - 1); }

// Whether the runs miss each other modulo the gcd of all strides.
bool lattices_miss(const Footprint& a, const Footprint& b) {
  uint64_t g = 0;
  for (const Footprint* footprint : {&a, &b}) {
    for (const Axis& axis : footprint->axes()) {
      // A remainder first: strides are mostly multiples of each other, and std::gcd shifts bits.
      if (axis.stride != g) g = g ? std::gcd(g, axis.stride % g) : axis.stride;
      if (g - 1 <= slack(a, b)) return false;
    }
  }
  return g != 0 && target(a, b) % g > slack(a, b);
}

Answer search(const Footprint& a, const Footprint& b, uint64_t budget) {
  Axis terms[2 * kMaxAxes];
  const auto p = a.axes(), q = b.axes();
  const size_t count = p.size() + q.size();
  for (size_t i = 0, j = 0; i + j < count;) {
    const bool from_a = j == q.size() || (i < p.size() && p[i].stride < q[j].stride);
    terms[i + j] = from_a ? p[i] : q[j];
    ++(from_a ? i : j);
  }
  const Verdict verdict = solve({{terms, count}, target(a, b), slack(a, b)}, budget);
  return {verdict, verdict == Verdict::unknown ? Tier::budget : Tier::search};
}

}  // namespace

Method parse_method(std::string_view name) {
  for (size_t i = 0; i < std::size(kMethodNames); ++i) {
    if (name == kMethodNames[i]) return static_cast<Method>(i);
  }
  throw std::invalid_argument("unknown method '" + std::string(name) +
                              "'; choose 'exact', 'gcd', 'bbox' or 'hbb'");
}

const char* name_of(Method method) { return kMethodNames[static_cast<size_t>(method)]; }
const char* name_of(Tier tier) { return kTierNames[static_cast<size_t>(tier)]; }

Answer compare(const Footprint& a, const Footprint& b, Method method, uint64_t max_work) {
  if (a.empty() || b.empty()) return {Verdict::disjoint, Tier::empty};
  if (a.storage != b.storage) return {Verdict::disjoint, Tier::storage};
  if (method == Method::hbb) return walk_histories(a, b);
  if (a.last < b.first || b.last < a.first) return {Verdict::disjoint, Tier::bounds};
  if (a.dense() && b.dense()) return {Verdict::overlap, Tier::dense};
  if (method == Method::bbox) return {Verdict::unknown, Tier::bounds};
  if (method == Method::gcd) {
    // This method sees strides as the views give them. One that was folded into a run is at most
    // the item size, so the gcd is too, and an item meets every residue.
    const bool miss = a.run_is_item && b.run_is_item && lattices_miss(a, b);
    return {miss ? Verdict::disjoint : Verdict::unknown, Tier::lattice};
  }
  if (lattices_miss(a, b)) return {Verdict::disjoint, Tier::lattice};
  return search(a, b, max_work);
}

bool covers(const Footprint& outer, const Footprint& inner) {
  if (inner.first < outer.first || outer.last < inner.last || outer.run < inner.run) return false;
  if (outer.dense() || outer == inner) return true;

  // Write inner's start and each of its strides in outer's mixed radix. Inner is inside if no
  // digit can pass its axis's end, and what is left over stays in the run.
  const auto inner_axes = inner.axes();
  uint64_t start = inner.first - outer.first;
  uint64_t stride[kMaxAxes], steps[kMaxAxes];
  for (size_t i = 0; i < inner_axes.size(); ++i) {
    stride[i] = inner_axes[i].stride;
    steps[i] = inner_axes[i].reach / stride[i];
  }
  const auto outer_axes = outer.axes();
  for (size_t k = outer_axes.size(); k-- > 0;) {
    const Axis& axis = outer_axes[k];
    uint64_t used = start - start % axis.stride;
    start -= used;
    for (size_t i = 0; i < inner_axes.size(); ++i) {
      const uint64_t rest = stride[i] % axis.stride;
      used += (stride[i] - rest) * steps[i];
      stride[i] = rest;
    }
    if (used > axis.reach) return false;
  }
  uint64_t end = start + inner.run;
  for (size_t i = 0; i < inner_axes.size(); ++i) end += stride[i] * steps[i];
  return end <= outer.run;
}

}  // namespace tensormap
