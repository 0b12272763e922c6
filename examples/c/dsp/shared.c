/* DivGrad on four cores in shared memory, in float32 and float16, written as for the chip.
 *
 *   cc shared.c $(tensormap info --cflags --libs --dsp) && TENSORMAP_CORE_MASK=15 ./a.out
 */
#include <stdio.h>

#define ROWS 256
#define COLUMNS 128
#define SIZE (ROWS * COLUMNS)
#define PARAMS ((Parameter*)0x80000000)
#define DY 0x81000000
#define X1 0x82000000
#define X2 0x83000000
#define DX1 0x84000000
#define DX2 0x85000000

/* A matrix divided by a row. Logical core 0 sets this up, and the others wait for it. */
void SetUp(int core_mask) {
  if (GetLogicCoreId(core_mask, get_core_id()) == 0) {
    int* words = (int*)0x80001000;
    int shapes[4] = {ROWS, COLUMNS, 1, COLUMNS};
    memcpy(words, shapes, sizeof(shapes));
    *PARAMS = (Parameter){.tile_data0 = (void*)0x86000000,
                          .tile_data1 = (void*)0x87000000,
                          .tile_data2 = (void*)0x88000000,
                          .ndims = 2,
                          .dy_size = SIZE,
                          .x1_size = SIZE,
                          .x2_size = COLUMNS,
                          .large_strides = words + 8,
                          .small_strides = words + 16,
                          .out_strides = words + 24,
                          .large_multiples = words + 32,
                          .small_multiples = words + 40,
                          .indices = words + 48};
    PARAMS->large_shape = PARAMS->out_shape = PARAMS->x1_shape = words;
    PARAMS->small_shape = PARAMS->x2_shape = words + 2;
    memset(PARAMS->indices, 0, 2 * sizeof(int));
  }
  sys_bar(0, GetCoreNum(core_mask));
}

/* Each core fills its share of the inputs, and the last one prints. */
#define TEST(type, kernel, core_mask)                                                   \
  do {                                                                                  \
    type *dy = (type*)DY, *x1 = (type*)X1, *x2 = (type*)X2;                             \
    type *dx1 = (type*)DX1, *dx2 = (type*)DX2;                                          \
    int rank = GetLogicCoreId(core_mask, get_core_id()), cores = GetCoreNum(core_mask); \
    for (int i = rank; i < SIZE; i += cores) dy[i] = 1, x1[i] = i % COLUMNS;            \
    for (int i = rank; i < COLUMNS; i += cores) x2[i] = 2;                              \
    SetUp(core_mask);                                                                   \
    kernel(dy, dx1, dx2, x1, x2, PARAMS, core_mask);                                    \
    if (rank == cores - 1) {                                                            \
      printf(#kernel ": dx1[0] = %g, dx2[3] = %g\n", (float)dx1[0], (float)dx2[3]);     \
    }                                                                                   \
    sys_bar(0, cores);                                                                  \
  } while (0)

void main() {
  int core_mask = 0xf;
  if (GetLogicCoreId(core_mask, get_core_id()) < 0) return;
  TEST(float, fp_div_grad_s, core_mask);
  TEST(float16, hp_div_grad_s, core_mask);
}
