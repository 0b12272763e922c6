/* DivGrad in one core's private memory, in float32 and float16, written as for the chip.
 *
 *   cc private.c $(tensormap info --cflags --libs --dsp) && ./a.out
 */
#include <stdio.h>

/* A (4, 8) matrix divided by a row. */
Parameter* SetUpParameter() {
  Parameter* params = (Parameter*)0x10000000;
  int* full_shape = (int*)0x10000100;
  int* row_shape = (int*)0x10000120;
  full_shape[0] = 4;
  row_shape[0] = 1;
  full_shape[1] = row_shape[1] = 8;
  params->ndims = 2;
  params->dy_size = params->x1_size = 32;
  params->x2_size = 8;
  params->large_shape = params->out_shape = params->x1_shape = full_shape;
  params->small_shape = params->x2_shape = row_shape;
  params->large_strides = (int*)0x10000200;
  params->small_strides = (int*)0x10000220;
  params->out_strides = (int*)0x10000240;
  params->large_multiples = (int*)0x10000260;
  params->small_multiples = (int*)0x10000280;
  params->indices = (int*)0x100002a0;
  params->tile_data0 = (void*)0x10060000;
  params->tile_data1 = (void*)0x10070000;
  params->tile_data2 = (void*)0x10080000;
  memset(params->indices, 0, params->ndims * sizeof(int));
  return params;
}

void TestFloat32(int core_id) {
  float* dy = (float*)0x10010000;
  float* x1 = (float*)0x10020000;
  float* x2 = (float*)0x10030000;
  float* dx1 = (float*)0x10040000;
  float* dx2 = (float*)0x10050000;
  for (int i = 0; i < 32; ++i) dy[i] = core_id + 1, x1[i] = i % 8, x2[i % 8] = 2;
  fp_div_grad_p(dy, dx1, dx2, x1, x2, SetUpParameter());
  printf("core %d, float32: dx1[31] = %g, dx2[7] = %g\n", core_id, dx1[31], dx2[7]);
}

void TestFloat16(int core_id) {
  float16* dy = (float16*)0x10010000;
  float16* x1 = (float16*)0x10020000;
  float16* x2 = (float16*)0x10030000;
  float16* dx1 = (float16*)0x10040000;
  float16* dx2 = (float16*)0x10050000;
  for (int i = 0; i < 32; ++i) dy[i] = core_id + 1, x1[i] = i % 8, x2[i % 8] = 4;
  hp_div_grad_p(dy, dx1, dx2, x1, x2, SetUpParameter());
  printf("core %d, float16: dx1[31] = %g, dx2[7] = %g\n", core_id, (float)dx1[31], (float)dx2[7]);
}

void main() {
  TestFloat32(get_core_id());
  TestFloat16(get_core_id());
}
