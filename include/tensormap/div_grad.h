/* The DivGrad interface of the FT78NE and MT7004 DSP operator library, on the host.
 *
 * For y = x1 / x2 it gives dx1 = dy / x2 and dx2 = -dy x1 / x2^2, each summed over the axes along
 * which its input was broadcast. The names are the library's, so tensormap.h leaves this file out.
 *
 * The kernels return nothing. Each clears tm_last_error(), and sets it if it refuses the call, in
 * which case the outputs are untouched. */
#ifndef TENSORMAP_DIV_GRAD_H
#define TENSORMAP_DIV_GRAD_H

#include "tensormap/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Every shape has `ndims` entries, and data is dense. Only a program built with
 * `tensormap info --dsp` has its scratch checked and overwritten. */
typedef struct Parameter {
  void *tile_data0, *tile_data1, *tile_data2; /* scratch, dy_size elements each */
  int* large_shape;                           /* of the input with more elements */
  int* small_shape;                           /* of the other input */
  int* out_shape;                             /* of dy */
  long long ndims, dy_size, x1_size, x2_size;
  /* Scratch, ndims entries each. The caller zeroes `indices`. */
  int *large_strides, *small_strides, *out_strides, *large_multiples, *small_multiples, *indices;
  int *x1_shape, *x2_shape;
} Parameter;

/* Shared memory. Under tm_launch every core of the mask makes the call, with the same arrays, and
 * it returns when all are done; only logical core 0's `params` is read. On a core outside the mask
 * it does nothing. From an ordinary thread it spreads the work over the mask itself. */
TM_API void fp_div_grad_s(float* dy, float* dx1, float* dx2, float* x1_data, float* x2_data,
                          Parameter* params, int core_mask);

/* Private memory: runs on the calling core alone. */
TM_API void fp_div_grad_p(float* dy, float* dx1, float* dx2, float* x1_data, float* x2_data,
                          Parameter* params);

/* The same on IEEE float16. The arrays may have whatever type the program uses for that. */
TM_API void hp_div_grad_s(void* dy, void* dx1, void* dx2, void* x1_data, void* x2_data,
                          Parameter* params, int core_mask);
TM_API void hp_div_grad_p(void* dy, void* dx1, void* dx2, void* x1_data, void* x2_data,
                          Parameter* params);

/* The calling core's bit in the mask of tm_launch; 0 on an ordinary thread. */
TM_API int get_core_id(void);

/* The rank of `core_id` among the set bits, or -1 if its bit is not set. */
TM_API int GetLogicCoreId(int core_mask, int core_id);

/* The number of set bits. */
TM_API int GetCoreNum(int core_mask);

/* Waits until `core_num` cores of this launch have made the same call. On an ordinary thread,
 * which stands for the whole chip, it returns at once. */
TM_API void sys_bar(int barrier_id, int core_num);

/* Runs body(arg) on a thread for each set bit, pinned to that CPU where there is one, and waits for
 * all. The body must return normally. Gives 0 or a tm_status: TM_WRONG_STATE if called from a body,
 * or if cores waited for others that could never come, which releases them instead of hanging.
 * Afterwards tm_last_error() is the first error on any core, or "". */
TM_API int tm_launch(int core_mask, void (*body)(void*), void* arg);

#ifdef __cplusplus
}
#endif
#endif
