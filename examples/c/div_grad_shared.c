/* DivGrad in shared memory: every core of a mask runs one body, as it would on a DSP.
 *
 *   cc div_grad_shared.c $(tensormap info --cflags --libs) && ./a.out
 */
#include <stdio.h>
#include <string.h>
#include <tensormap/div_grad.h>

enum { NDIMS = 2, ROWS = 512, COLUMNS = 256, SIZE = ROWS * COLUMNS };

/* On a chip these would be fixed addresses in shared memory. */
static float dy[SIZE], x1[SIZE], x2[COLUMNS], dx1[SIZE], dx2[COLUMNS], tiles[3][SIZE];
static int full_shape[NDIMS] = {ROWS, COLUMNS}, row_shape[NDIMS] = {1, COLUMNS}, scratch[6][NDIMS];

static void body(void* arg) {
  const int core_mask = *(int*)arg;
  Parameter params; /* filled on logical core 0 alone */
  if (GetLogicCoreId(core_mask, get_core_id()) == 0) {
    for (int i = 0; i < SIZE; ++i) dy[i] = 1, x1[i] = (float)(i % COLUMNS);
    for (int i = 0; i < COLUMNS; ++i) x2[i] = 2;
    memset(scratch, 0, sizeof scratch);
    params = (Parameter){tiles[0],   tiles[1],   tiles[2],   full_shape, row_shape,  full_shape,
                         NDIMS,      SIZE,       SIZE,       COLUMNS,    scratch[0], scratch[1],
                         scratch[2], scratch[3], scratch[4], scratch[5], full_shape, row_shape};
  }
  sys_bar(0, GetCoreNum(core_mask));
  fp_div_grad_s(dy, dx1, dx2, x1, x2, &params, core_mask);
}

static int run(int core_mask) {
  memset(dx1, 0, sizeof dx1);
  memset(dx2, 0, sizeof dx2);
  if (tm_launch(core_mask, body, &core_mask) != 0 || *tm_last_error()) {
    fprintf(stderr, "%s\n", tm_last_error());
    return 1;
  }
  int wrong = 0;
  for (int i = 0; i < SIZE; ++i) wrong += dx1[i] != 0.5f;
  for (int i = 0; i < COLUMNS; ++i) wrong += dx2[i] != (float)(-ROWS * i) / 4;
  printf("mask 0x%02x, %d cores: dx1[0] = %g, dx2[1] = %g, %d wrong\n", (unsigned)core_mask,
         GetCoreNum(core_mask), dx1[0], dx2[1], wrong);
  return wrong != 0;
}

int main(void) { return run(0x0f) || run(0xff); }
