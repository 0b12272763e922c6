// What only the C API has: host views, histories, short arrays and error reports.
#include <cstring>
#include <thread>

#include "check.h"
#include "tensormap/tensormap.h"

namespace {

bool fails(tm_status status, tm_status expected, const char* text) {
  return status == expected && std::strstr(tm_last_error(), text);
}

bool overlap(const tm_view& a, const tm_view& b, tm_method method = TM_EXACT) {
  bool answer;
  CHECK(tm_overlaps(&a, &b, method, &answer) == TM_OK);
  return answer;
}

// Every call that takes a view refuses it alike, and the map stays empty.
void check_refused(const tm_view& view, tm_status expected, const char* text) {
  const tm_view good = tm_region(1, 0, 8, 0), both[] = {good, view};
  tm_map* map;
  CHECK(tm_map_create(0, TM_EXACT, &map) == TM_OK);
  bool answer;
  tm_explanation why;
  uint64_t task;
  size_t count;
  CHECK(fails(tm_overlaps(&good, &view, TM_BBOX, &answer), expected, text));
  CHECK(fails(tm_explain(&view, &good, TM_EXACT, 1, &why), expected, text));
  CHECK(fails(tm_map_insert(map, &view, 1), expected, text));
  CHECK(fails(tm_map_lookup(map, &view, &task, &answer), expected, text));
  CHECK(fails(tm_map_lookup_all(map, &view, &task, 1, &count), expected, text));
  CHECK(fails(tm_map_add_task(map, 1, nullptr, 0, both, 2, &task, 1, &count), expected, text));
  CHECK(std::strstr(tm_last_error(), "tm_map_add_task: ") == tm_last_error());
  CHECK(tm_map_lookup(map, &good, &task, &answer) == TM_OK && !answer);
  tm_map_destroy(map);
}

void bad_views_are_refused() {
  const int64_t small[] = {2, 3}, negative[] = {2, -3}, huge[] = {1ll << 40, 1ll << 40};
  const auto invalid = [](const tm_view& view, const char* text) {
    check_refused(view, TM_INVALID_ARGUMENT, text);
  };
  invalid(tm_region(1, 0, -1, 0), "negative size");
  invalid(tm_region(1, -1, 4, 0), "before its storage");
  invalid(tm_logical(1, 0, 2, negative, nullptr, 4), "shape (2, -3)");
  invalid(tm_logical(1, 0, 2, small, negative, 1), "before its storage");
  invalid(tm_logical(1, 0, 65, small, nullptr, 4), "ndim must be from 0 to 64, not 65");
  invalid(tm_logical(1, 0, -1, small, nullptr, 4), "not -1");
  invalid(tm_logical(1, 0, 2, nullptr, nullptr, 4), "shape is NULL");
  invalid(tm_logical(1, 0, 2, small, nullptr, 0), "itemsize");
  check_refused(tm_region(1, INT64_MAX, 2, 0), TM_OVERFLOW, "overflows");
  check_refused(tm_logical(1, 0, 1, huge, nullptr, 1ll << 40), TM_OVERFLOW, "overflows");
  check_refused(tm_logical(1, 0, 2, huge, nullptr, 4), TM_OVERFLOW, "overflows");
  check_refused(tm_logical(1, 0, 2, huge, huge, 4), TM_OVERFLOW, "overflows");

  tm_view view = tm_bytes(small, 8);
  view.offset = INT64_MAX;
  check_refused(view, TM_OVERFLOW, "address plus its offset");
  view.tile = 1;
  invalid(view, "both data and a logical storage");

  const int64_t bounds[] = {0, 99}, repeated[] = {1, 1};
  tm_step steps[] = {{TM_STEP_VIEW, 2, bounds}, {TM_STEP_TRANSPOSE, 2, repeated}};
  view = tm_region(1, 0, 8, 0);
  view.steps = 2;
  invalid(view, "history is NULL");
  view.history = steps;
  invalid(view, "(1, 1), is not a permutation");
  steps[1] = {TM_STEP_RESHAPE, 2, negative};
  invalid(view, "negative size");
  steps[1] = {TM_STEP_VIEW, 2, small};
  invalid(view, "bounds that holds the view");
  steps[1].kind = 3;
  invalid(view, "kind");
}

void host_views_conflict_by_address() {
  float matrix[4][6];
  const int64_t shape[] = {4, 3}, strides[] = {24, 4};
  const tm_view left = tm_array(matrix, 2, shape, strides, 4);
  CHECK(!overlap(left, tm_array(&matrix[0][3], 2, shape, strides, 4)));
  CHECK(overlap(left, tm_bytes(&matrix[3][2], 1)) && !overlap(left, tm_bytes(&matrix[3][2], 0)));
  CHECK(!overlap(left, tm_region(0, reinterpret_cast<intptr_t>(matrix), 96, 0)));
  CHECK(!overlap(tm_region(1, 0, 8, 0), tm_region(1, 0, 8, 1)));
}

void hbb_walks_the_histories() {
  const int64_t root[] = {0, 399}, low[] = {0, 199}, high[] = {200, 399};
  const int64_t square[] = {10, 10}, tall[] = {20, 5};
  const tm_step first[] = {
      {TM_STEP_VIEW, 2, root}, {TM_STEP_RESHAPE, 2, square}, {TM_STEP_VIEW, 2, low}};
  tm_step second[] = {first[0], first[1], {TM_STEP_VIEW, 2, high}};
  tm_view a = tm_region(1, 0, 200, 0), b = tm_region(1, 200, 200, 0);
  a.steps = b.steps = 3;
  a.history = first;
  b.history = second;
  CHECK(!overlap(a, b, TM_HBB));
  second[1].values = tall;
  CHECK(overlap(a, b, TM_HBB) && !overlap(a, b, TM_BBOX));
}

void a_short_array_gets_the_full_count() {
  tm_map* map;
  CHECK(tm_map_create(6, TM_EXACT, &map) == TM_OK);
  for (int task = 0; task < 5; ++task) {
    const tm_view tile = tm_region(1, 8 * task, 8, 0);
    CHECK(tm_map_insert(map, &tile, task) == TM_OK);
  }
  const tm_view whole = tm_region(1, 0, 40, 0);
  uint64_t tasks[5] = {9, 9, 9, 9, 9};
  size_t count;
  CHECK(tm_map_lookup_all(map, &whole, tasks, 2, &count) == TM_OK);
  CHECK(count == 5 && tasks[0] == 4 && tasks[1] == 3 && tasks[2] == 9);
  CHECK(tm_map_add_task(map, 5, &whole, 1, nullptr, 0, tasks, 1, &count) == TM_OK);
  CHECK(count == 5 && tasks[0] == 0 && tasks[1] == 3);

  // Calls that fail leave that result alone.
  CHECK(fails(tm_map_add_task(map, 6, &whole, 1, nullptr, 0, tasks, 5, &count), TM_MAP_FULL,
              "capacity is 6"));
  CHECK(fails(tm_map_add_task(map, 4, nullptr, 0, &whole, 1, tasks, 5, &count), TM_INVALID_ARGUMENT,
              "4 comes after 5"));
  CHECK(fails(tm_map_insert(map, &whole, 4), TM_INVALID_ARGUMENT, "4 comes after 5"));
  CHECK(fails(tm_map_add_task(map, 6, nullptr, 0, &whole, 1, nullptr, 5, &count),
              TM_INVALID_ARGUMENT, "tasks is NULL"));
  CHECK(fails(tm_map_add_task(map, 6, nullptr, 1, &whole, 1, tasks, 5, &count), TM_INVALID_ARGUMENT,
              "reads is NULL"));
  CHECK(tm_map_last_result(map, tasks, 5, &count) == TM_OK);
  CHECK(count == 5 && tasks[1] == 1 && tasks[4] == 4);
  tm_map_destroy(map);
}

void bad_arguments_are_named() {
  const tm_view view = tm_region(1, 0, 8, 0);
  tm_map* map;
  bool answer;
  CHECK(fails(tm_map_create(0, 4, &map), TM_INVALID_ARGUMENT, "unknown method 4") && !map);
  CHECK(fails(tm_map_create(SIZE_MAX, TM_EXACT, &map), TM_INVALID_ARGUMENT, "capacity"));
  CHECK(fails(tm_map_create(0, TM_EXACT, nullptr), TM_INVALID_ARGUMENT, "map is NULL"));
  CHECK(fails(tm_overlaps(&view, &view, -1, &answer), TM_INVALID_ARGUMENT, "unknown method -1"));
  CHECK(fails(tm_overlaps(&view, nullptr, TM_EXACT, &answer), TM_INVALID_ARGUMENT, "b is NULL"));
  CHECK(fails(tm_map_retire(nullptr, 0), TM_INVALID_ARGUMENT, "tm_map_retire: map is NULL"));
  tm_map_destroy(nullptr);
  std::thread([] { CHECK(*tm_last_error() == '\0'); }).join();
}

}  // namespace

int main() {
  bad_views_are_refused();
  host_views_conflict_by_address();
  hbb_walks_the_histories();
  a_short_array_gets_the_full_count();
  bad_arguments_are_named();
}
