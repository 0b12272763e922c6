/* Native tasks from C: fill the columns of a matrix in parallel, then add up its rows.
 *
 *   cc runtime.c $(tensormap info --cflags --libs) -o runtime */
#include <stdio.h>
#include <stdlib.h>
#include <tensormap/tensormap.h>

enum { ROWS = 4, COLUMNS = 6 };
static double matrix[ROWS][COLUMNS], sums[ROWS];

static void fill_column(void* top) {
  const ptrdiff_t column = (double*)top - matrix[0];
  for (int row = 0; row < ROWS; ++row) matrix[row][column] = (double)(row * column);
}

static void add_row(void* sum) {
  const ptrdiff_t row = (double*)sum - sums;
  for (int column = 0; column < COLUMNS; ++column) sums[row] += matrix[row][column];
}

static void check(tm_status status) {
  if (status == TM_OK) return;
  fprintf(stderr, "%s\n", tm_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  tm_runtime* runtime;
  check(tm_runtime_create(NULL, &runtime));

  const int64_t height = ROWS, pitch = sizeof matrix[0];
  for (int column = 0; column < COLUMNS; ++column) {
    const tm_view write = tm_array(&matrix[0][column], 1, &height, &pitch, sizeof(double));
    check(tm_runtime_submit(runtime, fill_column, &matrix[0][column], NULL, 0, &write, 1));
  }
  for (int row = 0; row < ROWS; ++row) {
    const tm_view read = tm_bytes(matrix[row], pitch), write = tm_bytes(&sums[row], sizeof(double));
    check(tm_runtime_submit(runtime, add_row, &sums[row], &read, 1, &write, 1));
  }
  check(tm_runtime_destroy(runtime)); /* waits for every task */

  for (int row = 0; row < ROWS; ++row) {
    printf("row %d: %g\n", row, sums[row]);
    if (sums[row] != row * COLUMNS * (COLUMNS - 1) / 2) return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
