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

[[noreturn, gnu::noinline]] void refuse_range(const char* name, int64_t value, int64_t low,
                                              int64_t high) {
  throw std::invalid_argument(std::string(name) + " must be from " + std::to_string(low) + " to " +
                              std::to_string(high) + ", not " + std::to_string(value));
}

void check_range(const char* name, int64_t value, int64_t low, int64_t high) {
  if (value < low || value > high) refuse_range(name, value, low, high);
}

Strided strided_of(const tm_view& view) {
  if (view.ndim != 0) {
    check_range("a view's ndim", view.ndim, 0, TM_MAX_DIMS);
    required(view.shape, "a view's shape");
    // Zero would make the view empty, and a field that was forgotten would hide every conflict.
    check_range("a view's itemsize", view.itemsize, 1, INT64_MAX);
  }
  Strided strided{{}, view.offset, view.itemsize, size_t(view.ndim), view.shape, view.strides};
  if (!view.data) {
    strided.storage = {Storage::Kind::region, view.storage, view.tile};
  } else if (view.storage || view.tile) {
    throw std::invalid_argument("a view has both data and a logical storage or tile");
  } else if (__builtin_add_overflow(reinterpret_cast<uintptr_t>(view.data), view.offset,
                                    &strided.offset)) {
    throw std::overflow_error("a view's address plus its offset, " + std::to_string(view.offset) +
                              ", overflows a signed 64-bit integer");
  }
  return strided;
}

[[gnu::noinline]] History history_of(const tm_view& view) {
  check_range("a view's steps", view.steps, 0, TM_MAX_DIMS);
  History history;
  for (const tm_step& step : std::span(&required(view.history, "a view's history"), view.steps)) {
    check_range("a step's kind", step.kind, TM_STEP_VIEW, TM_STEP_TRANSPOSE);
    check_range("a step's count", step.count, 0, TM_MAX_DIMS);
    if (step.count) required(step.values, "a step's values");
    history.push_back({Step::Kind(step.kind), {step.values, step.values + step.count}});
  }
  return history;
}

}  // namespace

Footprint footprint_of(const tm_view& view) {
  Footprint footprint(strided_of(view));
  if (view.steps != 0) footprint.set_history(history_of(view));
  return footprint;
}

Method method_of(tm_method method) {
  if (method >= TM_EXACT && method <= TM_GCD) return Method(method);
  throw std::invalid_argument("unknown method " + std::to_string(method) +
                              "; choose TM_EXACT, TM_GCD, TM_BBOX or TM_HBB");
}

[[gnu::flatten]] void append_accesses(const tm_view* views, size_t count, bool write,
                                      const char* name, std::vector<Access>& out) {
  if (count) required(views, name);
  for (const tm_view& view : std::span(views, count)) {
    Footprint& footprint = out.emplace_back(strided_of(view), write).footprint;
    if (view.steps != 0) footprint.set_history(history_of(view));
  }
}

}  // namespace tensormap

using namespace tensormap;

tm_status tm_overlaps(const tm_view* a, const tm_view* b, tm_method method, bool* result) {
  return guarded([&] {
    required(result, "result") =
        overlaps(footprint_of(required(a, "a")), footprint_of(required(b, "b")), method_of(method));
  });
}

tm_status tm_explain(const tm_view* a, const tm_view* b, tm_method method, uint64_t max_work,
                     tm_explanation* result) {
  return guarded([&] {
    required(result, "result");
    Answer answer = compare(footprint_of(required(a, "a")), footprint_of(required(b, "b")),
                            method_of(method), max_work);
    const Witness witness = find_witness(strided_of(*a), strided_of(*b), max_work, answer);
    *result = {tm_verdict(answer.verdict), name_of(answer.tier), {}, {}};
    std::ranges::copy(witness.index_a, result->index_a);
    std::ranges::copy(witness.index_b, result->index_b);
  });
}
