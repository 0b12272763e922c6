/* The dependency map alone, for memory that is on no machine: a matrix of four terabytes.
 *
 *   cc map.c $(tensormap info --cflags --libs) -o map */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <tensormap/tensormap.h>

enum { MATRIX = 1, SIDE = 1 << 20, BLOCKS = 4, WIDTH = SIDE / BLOCKS, ITEM = 4 };
static const int64_t block_shape[] = {SIDE, WIDTH}, strides[] = {SIDE * ITEM, ITEM};

static tm_view column_block(int64_t index) {
  return tm_logical(MATRIX, index * WIDTH * ITEM, 2, block_shape, strides, ITEM);
}

static void check(tm_status status) {
  if (status == TM_OK) return;
  fprintf(stderr, "%s\n", tm_last_error());
  exit(EXIT_FAILURE);
}

/* `read` or `write` may be NULL. */
static void add(tm_map* map, uint64_t task, const tm_view* read, const tm_view* write) {
  uint64_t before[8];
  size_t count;
  check(tm_map_add_task(map, task, read, read != NULL, write, write != NULL, before, 8, &count));
  printf("task %" PRIu64 " follows", task);
  for (size_t i = 0; i < count && i < 8; ++i) printf(" %" PRIu64, before[i]);
  puts(count == 0 ? " nothing" : count > 8 ? " and more" : "");
}

int main(void) {
  tm_map* map;
  check(tm_map_create(1024, TM_EXACT, &map));

  /* The bounds of column blocks all intersect, but no two share a byte. */
  for (int i = 0; i < BLOCKS; ++i) {
    const tm_view block = column_block(i);
    add(map, (uint64_t)i, NULL, &block);
  }
  const tm_view first_row = tm_region(MATRIX, 0, SIDE * ITEM, 0), second_block = column_block(1);
  add(map, 4, &first_row, NULL);

  /* Tasks 0 to 3 have finished, which leaves the reader of the row to wait for. */
  check(tm_map_retire(map, 4));
  add(map, 5, NULL, &second_block);

  tm_map_destroy(map);
  return EXIT_SUCCESS;
}
