#include "layout/witness.h"

#include <algorithm>

#include "layout/bounded_sum.h"

namespace tensormap {
namespace {

// An axis as its view has it. A footprint's axes would not do: they have lost their indices.
struct Unknown {
  Axis axis;
  int64_t* index;
  bool from_end;  // the solver's x counts down from the last index
};

void add_unknowns(const Strided& view, bool downwards, std::vector<int64_t>& index,
                  std::vector<Unknown>& unknowns) {
  std::array<int64_t, kMaxAxes> room;
  const int64_t* strides = strides_of(view, room);
  index.assign(view.ndim, 0);
  for (size_t i = 0; i < view.ndim; ++i) {
    if (strides[i] == 0 || view.shape[i] == 1) continue;
    const uint64_t stride = std::abs(strides[i]);
    unknowns.push_back(
        {{stride, stride * (view.shape[i] - 1)}, &index[i], (strides[i] < 0) != downwards});
  }
}

}  // namespace

Witness find_witness(const Strided& a, const Strided& b, uint64_t max_work, Answer& answer) {
  if (answer.verdict != Verdict::overlap) return {};
  Witness witness;
  std::vector<Unknown> unknowns;
  add_unknowns(a, false, witness.index_a, unknowns);
  add_unknowns(b, true, witness.index_b, unknowns);
  std::sort(unknowns.begin(), unknowns.end(),
            [](const Unknown& p, const Unknown& q) { return p.axis.stride < q.axis.stride; });
  std::vector<Axis> terms;
  for (const Unknown& unknown : unknowns) terms.push_back(unknown.axis);

  const uint64_t target = Footprint(b).last - Footprint(a).first;
  const uint64_t slack = static_cast<uint64_t>(a.itemsize - 1) + (b.itemsize - 1);
  uint64_t x[2 * kMaxAxes];
  // These terms may merge in another order than the footprints' did, so allow more work.
  uint64_t budget = std::min(max_work, UINT64_MAX / 4) * 2 + kDefaultWork;
  if (solve({terms, target, slack}, budget, x) != Verdict::overlap) {
    answer = {Verdict::unknown, Tier::budget};
    return {};
  }
  for (size_t i = 0; i < unknowns.size(); ++i) {
    *unknowns[i].index = unknowns[i].from_end ? terms[i].reach / terms[i].stride - x[i] : x[i];
  }
  return witness;
}

}  // namespace tensormap
