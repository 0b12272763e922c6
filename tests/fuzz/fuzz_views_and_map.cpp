// A libFuzzer target for the C API's view and map calls; run it with tests/fuzz/run.
// Beyond crashes, it looks for wrong answers wherever a view is small enough to list its bytes.
#include <fuzzer/FuzzedDataProvider.h>

#include <deque>

#include "map_model.h"
#include "tensormap/tensor.h"

namespace {

struct Input : FuzzedDataProvider {
  using FuzzedDataProvider::FuzzedDataProvider;

  int64_t below(int64_t end) { return ConsumeIntegralInRange<int64_t>(0, end - 1); }

  // Mostly small, or close to a power of two, where arithmetic breaks.
  int64_t number() {
    const int64_t kind = below(8);
    if (kind < 3) return below(256) - 4;
    if (kind == 7) return ConsumeIntegral<int64_t>();
    const uint64_t power = uint64_t{1} << below(64), near = power + below(9) - 4;
    return kind == 6 ? -near : near;
  }

  std::vector<int64_t> numbers(size_t count) {
    std::vector<int64_t> all(count);
    for (int64_t& each : all) each = number();
    return all;
  }

  int64_t count() { return below(below(8) == 1 ? TM_MAX_DIMS + 3 : 5); }
};

// Valid views, of any magnitude, must be taken and get right answers. Others must be refused.
void fuzz_small_views(Input& input) {
  MapModel model(0, input.below(4));
  View previous;
  for (uint64_t task = 0; task < 60 && input.remaining_bytes(); ++task) {
    View view{.offset = input.number(), .itemsize = std::max<int64_t>(input.number(), 1)};
    for (int64_t axes = input.below(4); axes > 0; --axes) {
      view.shape.push_back(1 + input.below(6));
      view.strides.push_back(input.number());
    }
    const auto ranges = Bytes(view).ranges;
    const bool valid = ranges.front().first >= 0 && ranges.back().second - 1 <= INT64_MAX;
    const tm_view c = view.c();
    bool answer;
    CHECK((tm_overlaps(&c, &c, TM_EXACT, &answer) == TM_OK) == valid);
    if (!valid) continue;
    check_pair(view, previous);
    model.lookup(view);
    model.add_task(task, {previous}, {view});
    previous = view;
  }
}

void fuzz_program(Input& input) {
  const size_t capacity = input.below(64);
  const bool in_buffer = input.below(2);
  MapModel model(capacity, input.below(4), in_buffer);
  const uint64_t first_task = uint64_t{1} << input.below(64), window = 1 + input.below(100);
  RandomProgram program(input, model, first_task, window, (int64_t{1} << input.below(44)) | 1);
  for (int i = 0; i < 300 && input.remaining_bytes(); ++i) program.step();
}

// Views with anything in any field, except pointers to memory that is not there.
class WildViews {
 public:
  explicit WildViews(Input& input) : input_(input) {}

  tm_view next() {
    tm_view view{};
    if (input_.below(8) == 1) view.data = reinterpret_cast<void*>(input_.number());
    view.storage = input_.below(2);
    view.offset = input_.number();
    view.itemsize = input_.number();
    view.ndim = input_.count() - (input_.below(32) == 1);
    view.shape = array(view.ndim);
    view.strides = array(view.ndim);
    if (input_.below(4) != 1) return view;
    auto& steps = histories_.emplace_back(input_.count());
    for (tm_step& step : steps) {
      step = {int32_t(input_.below(4)), int32_t(input_.count()), nullptr};
      step.values = array(step.count);
    }
    view.steps = steps.size();
    view.history = steps.data();
    return view;
  }

 private:
  const int64_t* array(int32_t count) {
    if (count < 0 || input_.below(16) == 1) return nullptr;
    return arrays_.emplace_back(input_.numbers(count)).data();
  }

  Input& input_;
  std::deque<std::vector<int64_t>> arrays_;
  std::deque<std::vector<tm_step>> histories_;
};

bool worked(tm_status status) {
  CHECK(status <= TM_MAP_FULL && (status == TM_OK || *tm_last_error()));
  return status == TM_OK;
}

void fuzz_wild_calls(Input& input) {
  tm_map* map;
  const tm_method method = input.below(5);
  const size_t capacity = input.below(32);
  std::vector<char> buffer;
  if (size_t size; input.below(2) && worked(tm_map_buffer_size(capacity, method, &size))) {
    buffer.resize(size);
    CHECK(worked(tm_map_create_in(buffer.data(), size, capacity, method, &map)));
  } else if (!worked(tm_map_create(capacity, method, &map))) {
    return;
  }
  WildViews wild(input);
  tm_view views[] = {wild.next(), {}};
  for (uint64_t task = 0; input.remaining_bytes(); task += input.below(4) - 1) {
    views[1] = std::exchange(views[0], wild.next());
    bool answer;
    tm_explanation why, mirrored;
    if (worked(tm_explain(&views[0], &views[1], method, input.below(3000), &why))) {
      CHECK(worked(tm_explain(&views[1], &views[0], TM_EXACT, 3000, &mirrored)));
      CHECK(why.verdict == TM_UNKNOWN || mirrored.verdict == TM_UNKNOWN ||
            why.verdict == mirrored.verdict);
    }
    std::vector<uint64_t> tasks(input.below(3));
    size_t count;
    uint64_t newest;
    std::vector<tm_hazards> hazards(tasks.size());
    if (const int64_t call = input.below(3); call == 0) {
      worked(
          tm_map_add_task(map, task, &views[1], 1, views, 1, tasks.data(), tasks.size(), &count));
    } else if (call == 1) {
      worked(tm_map_add_task_with_hazards(map, task, &views[1], 1, views, 1, tasks.data(),
                                          hazards.data(), tasks.size(), &count));
    } else if (worked(tm_map_insert(map, views, task))) {
      CHECK(worked(tm_map_users(map, views, tasks.data(), tasks.size(), &count)));
      CHECK(worked(tm_map_lookup_all(map, views, tasks.data(), tasks.size(), &count)));
      CHECK(worked(tm_map_lookup(map, views, &newest, &answer)) && answer == (count > 0));
    }
    if (input.below(8) == 1) worked(tm_map_retire(map, task - input.below(20)));
    if (input.below(3) == 1) worked(tm_map_finish(map, task - input.below(20)));
    if (input.below(32) == 1) worked(tm_map_cleanup(map));
  }
  tm_map_destroy(map);
}

// Whatever the arguments, a derived tensor is a valid view that lies inside its parent's bounds.
void fuzz_tensors(Input& input) {
  const auto small = [&] {
    std::vector<int64_t> all(TM_TENSOR_MAX_DIMS);
    for (int64_t& each : all) each = input.below(8) ? input.below(6) - 1 : input.number();
    return all;
  };
  tm_tensor t;
  void* const base = reinterpret_cast<void*>(input.number());
  const int32_t ndim = input.below(10);
  const auto shape = small();
  if (!worked(tm_tensor_init(&t, base, ndim, shape.data(), input.number()))) return;
  while (input.remaining_bytes()) {
    int64_t outer[2], inner[2];
    CHECK(worked(tm_tensor_bounds(&t, &outer[0], &outer[1])));
    const auto a = small(), b = small(), c = small();
    const std::vector<int32_t> order(a.begin(), a.end());
    const int64_t call = input.below(3);
    worked(call == 0   ? tm_tensor_view(&t, &t, a.data(), b.data(), c.data())
           : call == 1 ? tm_tensor_reshape(&t, &t, input.below(9), a.data())
                       : tm_tensor_transpose(&t, &t, order.data()));
    CHECK(worked(tm_tensor_bounds(&t, &inner[0], &inner[1])));
    CHECK(inner[1] < 0 || (outer[0] <= inner[0] && inner[1] <= outer[1]));
    const tm_view view = tm_view_of(&t);
    bool answer;
    CHECK(worked(tm_overlaps(&view, &view, TM_HBB, &answer)) && answer == (inner[1] >= 0));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Input input(data, size);
  constexpr void (*kTargets[])(Input&) = {fuzz_small_views, fuzz_program, fuzz_wild_calls,
                                          fuzz_tensors};
  kTargets[input.below(4)](input);
  return 0;
}
