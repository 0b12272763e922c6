#include "capi/view.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "capi/guard.h"
#include "layout/witness.h"

namespace tensormap {
namespace {

static_assert(TM_MAX_DIMS == kMaxAxes && TM_DEFAULT_WORK == kDefaultWork);
static_assert(TM_EXACT == int(Method::exact) && TM_BBOX == int(Method::bbox) &&
              TM_HBB == int(Method::hbb) && TM_GCD == int(Method::gcd));
static_assert(TM_DISJOINT == int(Verdict::disjoint) && TM_OVERLAP == int(Verdict::overlap) &&
              TM_UNKNOWN == int(Verdict::unknown));
static_assert(TM_STEP_VIEW == int(Step::Kind::view) &&
              TM_STEP_RESHAPE == int(Step::Kind::reshape) &&
              TM_STEP_TRANSPOSE == int(Step::Kind::transpose));

}  // namespace

void refuse_address(const tm_view& view) {
  if (view.storage || view.tile) {
    throw std::invalid_argument("a view has both data and a logical storage or tile");
  }
  throw std::overflow_error("a view's address plus its offset, " + std::to_string(view.offset) +
                            ", overflows a signed 64-bit integer");
}

void read_history(const tm_view& view, Method method, Footprint& footprint, Footprint::Room* room) {
  check_range("a view's steps", view.steps, 0, kMaxSteps);
  Step history[kMaxSteps];
  size_t size = 0;
  for (const tm_step& step : std::span(&required(view.history, "a view's history"), view.steps)) {
    check_range("a step's kind", step.kind, TM_STEP_VIEW, TM_STEP_TRANSPOSE);
    check_range("a step's count", step.count, 0, TM_MAX_DIMS);
    if (step.count) required(step.values, "a step's values");
    if (footprint.empty()) continue;
    history[size] = make_step(size, Step::Kind(step.kind), {step.values, size_t(step.count)},
                              footprint.first, footprint.last);
    ++size;
  }
  if (method == Method::hbb && size > 0) footprint.set_history({history, size}, room);
}

Footprint footprint_of(const tm_view& view, Method method, Footprint::Room* room) {
  Footprint footprint(strided_of(view), room);
  if (view.steps != 0) read_history(view, method, footprint, room);
  return footprint;
}

Method method_of(tm_method method) {
  if (method >= TM_EXACT && method <= TM_GCD) return Method(method);
  throw std::invalid_argument("unknown method " + std::to_string(method) +
                              "; choose TM_EXACT, TM_GCD, TM_BBOX or TM_HBB");
}

[[gnu::flatten]] void append_accesses(const tm_view* views, size_t count, bool write,
                                      const char* name, std::vector<Access>& out, Method method) {
  if (count) required(views, name);
  for (const tm_view& view : std::span(views, count)) {
    Footprint& footprint = out.emplace_back(strided_of(view), write).footprint;
    if (view.steps != 0) read_history(view, method, footprint, nullptr);
  }
}

}  // namespace tensormap

using namespace tensormap;

static Answer compare_views(const tm_view* a, const tm_view* b, tm_method method,
                            uint64_t max_work) {
  const Method how = method_of(method);
  Footprint::Room rooms[2];
  return compare(footprint_of(required(a, "a"), how, &rooms[0]),
                 footprint_of(required(b, "b"), how, &rooms[1]), how, max_work);
}

tm_status tm_overlaps(const tm_view* a, const tm_view* b, tm_method method, bool* result) {
  return guarded([&] {
    required(result, "result") =
        compare_views(a, b, method, kDefaultWork).verdict != Verdict::disjoint;
  });
}

tm_status tm_explain(const tm_view* a, const tm_view* b, tm_method method, uint64_t max_work,
                     tm_explanation* result) {
  return guarded([&] {
    required(result, "result");
    Answer answer = compare_views(a, b, method, max_work);
    const Witness witness = find_witness(strided_of(*a), strided_of(*b), max_work, answer);
    *result = {tm_verdict(answer.verdict), name_of(answer.tier), {}, {}};
    std::ranges::copy(witness.index_a, result->index_a);
    std::ranges::copy(witness.index_b, result->index_b);
  });
}
