// The slow, obvious form of a view: its elements, one by one.
#pragma once

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "check.h"
#include "tensormap/view.h"

struct View {
  using Range = std::pair<__int128, __int128>;  // [first, end)

  uint64_t storage = 1;
  int64_t offset = 0, itemsize = 1;
  std::vector<int64_t> shape{}, strides{};

  bool operator==(const View&) const = default;

  tm_view c() const {
    return tm_logical(storage, offset, shape.size(), shape.data(), strides.data(), itemsize);
  }

  Range element(const int64_t* index) const {
    __int128 start = offset;
    for (size_t i = 0; i < shape.size(); ++i) {
      CHECK(0 <= index[i] && index[i] < shape[i]);
      start += static_cast<__int128>(index[i]) * strides[i];
    }
    return {start, start + itemsize};
  }

  // Moves the view so that its lowest byte is `first`.
  View& start_at(int64_t first) {
    offset = first;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (strides[i] < 0 && shape[i] > 0) offset -= strides[i] * (shape[i] - 1);
    }
    return *this;
  }
};

// A view's bytes, as ranges in order with gaps between them.
struct Bytes {
  explicit Bytes(const View& view) : storage(view.storage) {
    std::vector<__int128> starts(view.itemsize > 0, view.offset);
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      std::vector<__int128> more;
      for (const __int128 start : starts) {
        for (__int128 i = 0; i < view.shape[axis]; ++i)
          more.push_back(start + i * view.strides[axis]);
      }
      starts.swap(more);
    }
    std::sort(starts.begin(), starts.end());
    for (const __int128 start : starts) {
      if (ranges.empty() || ranges.back().second < start) ranges.push_back({start, start});
      ranges.back().second = start + view.itemsize;
    }
  }

  bool operator==(const Bytes&) const = default;

  bool meets(const Bytes& other) const {
    if (storage != other.storage) return false;
    auto p = ranges.begin(), q = other.ranges.begin();
    while (p != ranges.end() && q != other.ranges.end()) {
      if (p->first < q->second && q->first < p->second) return true;
      ++(p->second <= q->first ? p : q);
    }
    return false;
  }

  bool holds(const Bytes& other) const {
    auto p = ranges.begin();
    for (const View::Range& range : other.ranges) {
      while (p != ranges.end() && p->second < range.second) ++p;
      if (p == ranges.end() || range.first < p->first) return false;
    }
    return storage == other.storage;
  }

  uint64_t storage;
  std::vector<View::Range> ranges;
};

// Checks every method's answer, and the witness of an overlap. Returns the truth.
inline bool check_pair(const View& a, const View& b) {
  const bool truth = Bytes(a).meets(Bytes(b));
  const tm_view p = a.c(), q = b.c();
  for (const tm_method method : {TM_EXACT, TM_BBOX, TM_HBB, TM_GCD}) {
    bool answer;
    tm_explanation why;
    CHECK(tm_overlaps(&p, &q, method, &answer) == TM_OK);
    CHECK(tm_explain(&p, &q, method, TM_DEFAULT_WORK, &why) == TM_OK);
    CHECK(answer == (why.verdict != TM_DISJOINT));
    CHECK(why.verdict == TM_UNKNOWN ? method != TM_EXACT : answer == truth);
    if (why.verdict != TM_OVERLAP) continue;
    const View::Range x = a.element(why.index_a), y = b.element(why.index_b);
    CHECK(x.first < y.second && y.first < x.second);
  }
  return truth;
}

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}
  int64_t below(int64_t end) { return engine_() % end; }

 private:
  std::mt19937_64 engine_;
};

// Any strides at all, each a multiple of `unit` give or take a little. `draw` is like Random.
template <class Draw>
View any_view(Draw& draw, int64_t unit = 1, int64_t most_axes = 4) {
  const auto distance = [&](int64_t units) {
    const int64_t whole = draw.below(units) * unit;
    return whole + (unit > 1 ? draw.below(4) : 0);
  };
  View view{.itemsize = 1 + draw.below(8)};
  const int64_t axes = draw.below(most_axes + 1);
  for (int64_t i = 0; i < axes; ++i) {
    view.shape.push_back(draw.below(40) == 1 ? 0
                                             : 1 + draw.below(axes > 4 ? 3 : 60 / axes / axes + 2));
    const int64_t stride = distance(draw.below(2) ? 24 : 400);
    view.strides.push_back(draw.below(3) ? stride : -stride);
  }
  return view.start_at(distance(300));
}

// A small slice of one storage of 4,096 `unit`s, seen in one of several shapes.
template <class Draw>
View any_slice(Draw& draw, int64_t unit = 1) {
  static const std::vector<int64_t> kShapes[] = {
      {64, 64}, {16, 16, 16}, {4096}, {8, 8, 8, 8}, {85, 48}};
  const auto& whole = kShapes[draw.below(draw.below(2) ? 2 : 5)];
  View view{.itemsize = unit};
  int64_t first = 0, pitch = unit;
  for (size_t i = whole.size(); i-- > 0; pitch *= whole[i]) {
    const int64_t start = draw.below(whole[i]), step = draw.below(4) ? 1 : 1 + draw.below(3);
    const int64_t size = 1 + draw.below(draw.below(30) ? 4 : 16);
    view.shape.push_back(std::min(size, (whole[i] - start - 1) / step + 1));
    view.strides.push_back(draw.below(8) ? step * pitch : -step * pitch);
    first += start * pitch;
  }
  return view.start_at(first);
}
