// Footprints, the four methods, witnesses and covering, against sets of bytes.
#include "capi/view.h"
#include "view_model.h"

using namespace tensormap;

namespace {

void random_views_agree_with_their_bytes() {
  Random random(1);
  for (const int64_t unit : {int64_t{1}, int64_t{97}, (int64_t{1} << 46) + 12345}) {
    int overlapping = 0;
    for (int i = 0; i < 6000; ++i) {
      const int64_t axes = i % 10 ? 3 : 6;
      const View a = any_view(random, unit, axes), b = any_view(random, unit, axes);
      overlapping += check_pair(a, b);
    }
    CHECK(300 < overlapping && overlapping < 5000);
  }
}

// Two long axes, which only the closed form answers in so little work.
void two_strides_take_few_steps() {
  Random random(2);
  int overlapping = 0;
  for (int i = 0; i < 3000; ++i) {
    const auto line = [&] {
      return View{
          1, random.below(9999), 1 + random.below(3), {random.below(200)}, {1 + random.below(999)}};
    };
    const View a = line(), b = line();
    const Answer answer = compare(footprint_of(a.c()), footprint_of(b.c()), Method::exact, 60);
    CHECK(answer.verdict == (check_pair(a, b) ? Verdict::overlap : Verdict::disjoint));
    overlapping += answer.verdict == Verdict::overlap;
  }
  CHECK(300 < overlapping && overlapping < 2700);
}

// m[::3, 0:40:2] and m[1::7, c::4] of a matrix with a million rows.
void rows_three_and_seven_apart_take_few_steps() {
  constexpr int64_t kPitch = 1001;
  const View a{1, 0, 1, {333'333, 20}, {3 * kPitch, 2}};
  for (const int64_t column : {0, 1, 38, 39, 40, 500}) {
    const View b{1, kPitch + column, 1, {142'857, 20}, {7 * kPitch, 4}};
    const Answer answer = compare(footprint_of(a.c()), footprint_of(b.c()), Method::exact, 100);
    CHECK(answer.verdict ==
          (column % 2 == 0 && column < 40 ? Verdict::overlap : Verdict::disjoint));
  }
}

void a_spent_budget_never_says_disjoint() {
  Random random(3);
  int unknown = 0;
  for (int i = 0; i < 6000; ++i) {
    const View a = any_view(random, 97), b = any_view(random, 97);
    const Answer answer = compare(footprint_of(a.c()), footprint_of(b.c()), Method::exact, i % 40);
    unknown += answer.verdict == Verdict::unknown;
    CHECK((answer.verdict == Verdict::unknown) == (answer.tier == Tier::budget));
    CHECK(answer.verdict != (Bytes(a).meets(Bytes(b)) ? Verdict::disjoint : Verdict::overlap));
  }
  CHECK(unknown > 100);
}

void covering_is_never_invented() {
  Random random(4);
  int covered = 0;
  for (int i = 0; i < 20'000; ++i) {
    const View outer = any_view(random, 1, 2);
    View inner = outer;
    for (int64_t& size : inner.shape) size = random.below(size + 2);
    for (int64_t& stride : inner.strides) stride += random.below(4) ? 0 : random.below(3) - 1;
    inner.itemsize = 1 + random.below(outer.itemsize + 1);
    const Footprint p = footprint_of(outer.c());
    const Footprint q = footprint_of(inner.start_at(p.first + random.below(3)).c());
    if (p.empty() || q.empty() || !covers(p, q)) continue;
    CHECK(Bytes(outer).holds(Bytes(inner)));
    ++covered;
  }
  CHECK(covered > 1000);
}

void a_block_covers_its_slices() {
  Random random(5);
  for (int i = 0; i < 3000; ++i) {
    const View outer = any_slice(random, 4);
    View inner = outer;
    for (size_t axis = 0; axis < outer.shape.size(); ++axis) {
      const int64_t start = random.below(outer.shape[axis]), step = 1 + random.below(2);
      inner.offset += start * outer.strides[axis];
      inner.shape[axis] = 1 + random.below((outer.shape[axis] - start - 1) / step + 1);
      inner.strides[axis] *= step;
    }
    CHECK(covers(footprint_of(outer.c()), footprint_of(inner.c())));
  }
}

void the_ends_of_the_address_range_work() {
  const View all{1, 0, INT64_MAX}, top{1, INT64_MAX, 1};
  const View ends{1, INT64_MAX, 1, {2}, {-INT64_MAX}}, inside{1, 1, 1, {2}, {INT64_MAX - 2}};
  CHECK(!check_pair(all, top) && check_pair(all, ends) && check_pair(top, ends));
  CHECK(!check_pair(ends, inside) && check_pair(ends, ends));
}

}  // namespace

int main() {
  random_views_agree_with_their_bytes();
  two_strides_take_few_steps();
  rows_three_and_seven_apart_take_few_steps();
  a_spent_budget_never_says_disjoint();
  covering_is_never_invented();
  a_block_covers_its_slices();
  the_ends_of_the_address_range_work();
}
