// The DSP interface: its cores and barriers, the collective call, and what it refuses.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <vector>

#include "check.h"
#include "tensormap/div_grad.h"

namespace {

int launch(int mask, std::function<void()> body) {
  return tm_launch(mask, [](void* f) { (*static_cast<decltype(body)*>(f))(); }, &body);
}

bool error_says(const char* text) { return std::strstr(tm_last_error(), text); }

// A (rows, 96) array over a row. Every value is exact, in float16 too.
template <class T>
struct Problem {
  static constexpr bool kHalf = sizeof(T) == 2;
  static constexpr T kOne = kHalf ? 0x3c00 : 1, kTwo = kHalf ? 0x4000 : 2, kUntouched = 77;

  explicit Problem(int rows = 512) : full{rows, 96} {
    const long long size = rows * 96;
    dy = x1 = std::vector<T>(size, kOne);
    dx1.assign(size, kUntouched);
    params.large_shape = params.out_shape = params.x1_shape = full;
    params.small_shape = params.x2_shape = row;
    params.ndims = 2;
    params.dy_size = params.x1_size = size;
    params.x2_size = 96;
    if (rows == 0) std::swap(params.large_shape, params.small_shape);
  }

  void shared(Parameter* given, int mask) {
    if constexpr (kHalf) {
      hp_div_grad_s(dy.data(), dx1.data(), dx2.data(), x1.data(), x2.data(), given, mask);
    } else {
      fp_div_grad_s(dy.data(), dx1.data(), dx2.data(), x1.data(), x2.data(), given, mask);
    }
  }

  void alone() {
    if constexpr (kHalf) {
      hp_div_grad_p(dy.data(), dx1.data(), dx2.data(), x1.data(), x2.data(), &params);
    } else {
      fp_div_grad_p(dy.data(), dx1.data(), dx2.data(), x1.data(), x2.data(), &params);
    }
  }

  bool holds(T first, T second) const {
    return std::ranges::count(dx1, first) == std::ssize(dx1) &&
           std::ranges::count(dx2, second) == 96;
  }
  bool untouched() const { return holds(kUntouched, kUntouched); }
  bool solved() const {
    if constexpr (kHalf) return holds(0x3800, 0xd800);  // for 512 rows
    return holds(0.5, -full[0] / 4.0);
  }

  int full[2], row[2] = {1, 96};
  std::vector<T> dy, x1, dx1, x2 = std::vector<T>(96, kTwo), dx2 = std::vector<T>(96, kUntouched);
  Parameter params{};
};

void helpers() {
  CHECK(GetCoreNum(0) == 0 && GetCoreNum(0xff) == 8 && GetCoreNum(-1) == 32);
  CHECK(GetLogicCoreId(0b101100, 2) == 0 && GetLogicCoreId(0b101100, 5) == 2);
  CHECK(GetLogicCoreId(0b101100, 4) == -1 && GetLogicCoreId(-1, 31) == 31);
  CHECK(GetLogicCoreId(-1, 32) == -1 && GetLogicCoreId(-1, -1) == -1);
  CHECK(get_core_id() == 0);
  sys_bar(0, 4);
  for (unsigned mask : {0b1u, 0b101100u, 0x80000001u}) {
    std::atomic<unsigned> seen{0};
    CHECK(launch(mask, [&] { seen += 1u << get_core_id(); }) == 0 && seen == mask);
  }
}

void barriers_order_plain_memory() {
  int rounds[8] = {};
  const auto body = [&] {
    const int core = get_core_id();
    for (int round = 1; round <= 100; ++round) {
      rounds[core] = round;
      sys_bar(core / 4, 4);  // each half of the cores by itself
      CHECK(rounds[core ^ 3] == round);
      sys_bar(0, 8);
    }
  };
  CHECK(launch(0xff, body) == 0);
}

template <class T>
void every_way_to_call() {
  for (int mask : {0b1, 0b1111, 0xff, 0b101100}) {
    Problem<T> launched, direct;
    const auto body = [&] {
      const bool first = GetLogicCoreId(mask, get_core_id()) == 0;
      launched.shared(first ? &launched.params : nullptr, mask);
      CHECK(launched.solved() && !*tm_last_error());
    };
    CHECK(launch(mask, body) == 0 && !*tm_last_error());
    direct.shared(&direct.params, mask);
    CHECK(direct.solved());
  }
  Problem<T> own[3];
  CHECK(launch(0b111, [&] { own[get_core_id()].alone(); }) == 0);
  CHECK(std::ranges::all_of(own, &Problem<T>::solved));
}

// From fewer tiles than cores to more, with no barrier between the calls, on changing masks.
void calls_in_a_row() {
  for (int rows : {0, 1, 200, 1000}) {
    Problem<float> low(rows), high(rows), all(rows);
    const auto body = [&] {
      for (int round = 0; round < 5; ++round) {
        low.shared(&low.params, 0x0f);
        high.shared(&high.params, 0xf0);
        all.shared(&all.params, 0xff);
      }
    };
    CHECK(launch(0xff, body) == 0 && low.solved() && high.solved() && all.solved());
  }
}

void refused(const char* cause, std::function<void(Problem<float>&)> spoil) {
  Problem<float> problem(4);
  spoil(problem);
  problem.alone();
  CHECK(error_says("fp_div_grad_p: ") && error_says(cause));
  const auto body = [&] {
    problem.shared(&problem.params, 0b111);
    CHECK(error_says(cause));
  };
  CHECK(launch(0b111, body) == 0 && error_says("fp_div_grad_s: ") && error_says(cause));
  CHECK(problem.untouched());
}

void bad_parameters() {
  int other[] = {4, 24}, huge[] = {1 << 30, 1 << 30, 1 << 30};
  refused("(4, 96) has 384 elements, but dy_size is 385", [](auto& p) { ++p.params.dy_size; });
  refused("x1_size is 383", [](auto& p) { --p.params.x1_size; });
  refused("x2_size is 0", [](auto& p) { p.params.x2_size = 0; });
  refused("ndims is -1", [](auto& p) { p.params.ndims = -1; });
  refused("ndims is 4294967298", [](auto& p) { p.params.ndims += 1ll << 32; });
  refused("a negative extent", [](auto& p) { p.row[0] = -1, p.row[1] = -96; });
  refused("too many elements", [&](auto& p) { p.params.ndims = 3, p.params.out_shape = huge; });
  refused("x2_shape is NULL", [](auto& p) { p.params.x2_shape = nullptr; });
  refused("small_shape is NULL", [](auto& p) { p.params.small_shape = nullptr; });
  refused("x1_data is NULL", [](auto& p) { p.x1 = std::vector<float>(); });
  refused("more elements first",
          [](auto& p) { std::swap(p.params.large_shape, p.params.small_shape); });
  refused("do not broadcast", [&](auto& p) { p.params.x2_shape = p.params.small_shape = other; });
  refused("dy has shape (1, 96)",
          [](auto& p) { p.params.out_shape = p.row, p.params.dy_size = 96; });
}

void bad_calls() {
  Problem<float> p(4), other(4);
  p.shared(nullptr, 1);
  CHECK(error_says("params is NULL"));
  p.shared(&p.params, 0);
  CHECK(error_says("core_mask is 0"));
  fp_div_grad_p(p.dy.data(), p.dx1.data(), p.dx1.data(), p.x1.data(), p.x2.data(), &p.params);
  CHECK(error_says("overlap each other"));
  CHECK(launch(0b11, [&] { p.shared(&p.params, 0b1011); }) == 0 && error_says("names core 3"));
  CHECK(launch(0b11, [&] { (get_core_id() ? other : p).shared(&p.params, 0b11); }) == 0);
  CHECK(error_says("different arrays") && p.untouched() && other.untouched());
  p.alone();
  CHECK(!*tm_last_error());

  CHECK(launch(0, [] { CHECK(false); }) == TM_INVALID_ARGUMENT && error_says("core_mask is 0"));
  CHECK(tm_launch(1, nullptr, nullptr) == TM_INVALID_ARGUMENT && error_says("body is NULL"));
  CHECK(launch(1, [] { CHECK(launch(1, [] {}) == TM_WRONG_STATE); }) == 0);
}

void deadlocks_are_reported() {
  CHECK(launch(0b111, [] { sys_bar(5, 4); }) == TM_WRONG_STATE);
  CHECK(error_says("barrier 5 waits for 4 cores"));
  CHECK(launch(0b11, [] { sys_bar(get_core_id(), 2); }) == TM_WRONG_STATE);
  Problem<float> p(4);
  const auto all_but_one = [&] {
    if (get_core_id() != 2) p.shared(&p.params, 0b1111);
  };
  CHECK(launch(0b1111, all_but_one) == TM_WRONG_STATE);
  CHECK(error_says("not every core") && p.untouched());
}

}  // namespace

int main() {
  const JoiningThread another_launcher(every_way_to_call<uint16_t>);
  helpers();
  barriers_order_plain_memory();
  every_way_to_call<float>();
  calls_in_a_row();
  bad_parameters();
  bad_calls();
  deadlocks_are_reported();
}
