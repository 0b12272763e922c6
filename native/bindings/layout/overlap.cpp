#include "bindings/layout/overlap.h"

#include "bindings/layout/arguments.h"
#include "bindings/layout/read_view.h"
#include "layout/witness.h"

namespace tensormap::bindings {
namespace {

uint64_t to_work(nb::handle max_work) {
  return max_work.is_none() ? kDefaultWork : to_unsigned(max_work, "max_work");
}

bool views_overlap(nb::handle a, nb::handle b, Method method, uint64_t max_work) {
  const auto meet = [&](const Footprint& p, const Footprint& q) {
    return compare(p, q, method, max_work).verdict != Verdict::disjoint;
  };
  PyArrayObject *array_a = as_plain_array(a.ptr()), *array_b = as_plain_array(b.ptr());
  if (array_a && array_b) {
    return meet(Footprint(strided_of(array_a)), Footprint(strided_of(array_b)));
  }
  std::vector<Access> parts;
  parts.reserve(2);
  if (!append_accesses(a.ptr(), false, parts).is_view) refuse_non_view(a);
  const size_t from_a = parts.size();
  if (!append_accesses(b.ptr(), false, parts).is_view) refuse_non_view(b);
  for (size_t i = 0; i < from_a; ++i) {
    for (size_t j = from_a; j < parts.size(); ++j) {
      if (meet(parts[i].footprint, parts[j].footprint)) return true;
    }
  }
  return false;
}

// Of the answers for the parts of two views, the one that says the most stands for all.
int weight(const Answer& answer) {
  if (answer.verdict == Verdict::disjoint) return static_cast<int>(answer.tier);
  return kTiers + (answer.verdict == Verdict::overlap);
}

// (verdict, decided_by, step, index_a, index_b)
nb::tuple explain(const Described& a, const Described& b, Method method, uint64_t max_work) {
  Answer best{Verdict::disjoint, Tier::empty};
  Witness witness;
  for (size_t i = 0; i < a.parts.size(); ++i) {
    for (size_t j = 0; j < b.parts.size(); ++j) {
      Answer answer = compare(a.footprints[i], b.footprints[j], method, max_work);
      if (weight(answer) <= weight(best)) continue;
      witness = find_witness(a.parts[i].strided(), b.parts[j].strided(), max_work, answer);
      best = answer;
    }
  }
  constexpr const char* kVerdicts[] = {"disjoint", "overlap", "unknown"};
  const auto index = [&](const std::vector<int64_t>& values) {
    return best.verdict == Verdict::overlap ? nb::object(to_tuple(values)) : nb::object(nb::none());
  };
  return nb::make_tuple(kVerdicts[static_cast<size_t>(best.verdict)], name_of(best.tier),
                        best.tier == Tier::history ? nb::cast(best.step) : nb::object(nb::none()),
                        index(witness.index_a), index(witness.index_b));
}

constexpr char kOverlapsDoc[] = R"(Whether two views share a byte. It is never False when they do.

`method` is "exact", or one of the cheaper "gcd", "bbox" and "hbb", which may answer True for
disjoint views. So may "exact", if its search needs more than `max_work` (by default about a
millisecond); `explain` tells such an answer from a real overlap.

>>> a = np.zeros((4, 4))
>>> tm.overlaps(a[:, :2], a[:, 2:]), tm.overlaps(a[:, :2], a[1])
(False, True)
>>> tm.overlaps(a[:, :2], a[:, 2:], method="bbox")
True
)";

}  // namespace

void bind_overlap(nb::module_ module) {
  using namespace nb::literals;
  module.def(
      "overlaps",
      [](nb::handle a, nb::handle b, nb::handle method, nb::handle max_work) {
        return named("overlaps",
                     [&] { return views_overlap(a, b, to_method(method), to_work(max_work)); });
      },
      "a"_a.none(), "b"_a.none(), "method"_a.none() = "exact", "max_work"_a = nb::none(),
      kOverlapsDoc);
  module.def(
      "explain",
      [](nb::handle a, nb::handle b, nb::handle method, nb::handle max_work) {
        return named("explain", [&] {
          return explain(describe(a), describe(b), to_method(method), to_work(max_work));
        });
      },
      "a"_a.none(), "b"_a.none(), "method"_a.none(), "max_work"_a.none());
}

}  // namespace tensormap::bindings
