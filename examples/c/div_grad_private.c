/* DivGrad in private memory, on the calling core: a matrix divided by a row.
 *
 *   cc div_grad_private.c $(tensormap info --cflags --libs) && ./a.out
 */
#include <stdio.h>
#include <tensormap/div_grad.h>

int main(void) {
  float dy[] = {1, 1, 1, 1, 1, 1}, x1[] = {1, 1, 1, 3, 3, 3}, x2[] = {1, 2, 4}, dx1[6], dx2[3];
  int out_shape[] = {2, 3}, x1_shape[] = {2, 3}, x2_shape[] = {1, 3};
  float tiles[3][6];
  int scratch[6][2] = {{0}};
  Parameter params = {
      .tile_data0 = tiles[0],
      .tile_data1 = tiles[1],
      .tile_data2 = tiles[2],
      .large_shape = x1_shape, /* a chip broadcasts only the smaller input */
      .small_shape = x2_shape,
      .out_shape = out_shape,
      .ndims = 2,
      .dy_size = 6,
      .x1_size = 6,
      .x2_size = 3,
      .large_strides = scratch[0],
      .small_strides = scratch[1],
      .out_strides = scratch[2],
      .large_multiples = scratch[3],
      .small_multiples = scratch[4],
      .indices = scratch[5],
      .x1_shape = x1_shape,
      .x2_shape = x2_shape,
  };

  fp_div_grad_p(dy, dx1, dx2, x1, x2, &params);
  if (*tm_last_error()) {
    fprintf(stderr, "%s\n", tm_last_error());
    return 1;
  }
  printf("dx1[1][2] = %g, dx2 = [%g, %g, %g]\n", dx1[5], dx2[0], dx2[1], dx2[2]);
  return !(dx1[5] == 0.25f && dx2[0] == -4 && dx2[1] == -1 && dx2[2] == -0.25f);
}
