/* Logical tensors: the layout of an array and of its views, derived as in NumPy.
 *
 * A tm_tensor is a value. It owns nothing, may be copied, and needs no freeing. No call reads the
 * memory that it describes. `dst` may be `src`, and a call that fails leaves it as it was. */
#ifndef TENSORMAP_TENSOR_H
#define TENSORMAP_TENSOR_H

#include "tensormap/view.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TM_TENSOR_MAX_DIMS 8
#define TM_TENSOR_MAX_STEPS 8

/* The call that made a tensor. */
enum {
  TM_TENSOR_RAW = 0,
  TM_TENSOR_VIEW = 1,
  TM_TENSOR_RESHAPE = 2,
  TM_TENSOR_TRANSPOSE = 3,
  TM_TENSOR_CLONE = 4,
  TM_TENSOR_CONTIGUOUS = 5
};

/* Element (i, j, ...) is the `itemsize` bytes at offset + i * strides[0] + j * strides[1] + ...
 * from `base`. Read the fields, and leave it to the calls to write them. */
typedef struct tm_tensor {
  uint32_t struct_size; /* sizeof(tm_tensor) */
  int32_t kind;
  int32_t ndim;
  int32_t
      steps; /* in the history; in a deeper chain the last is a view step with the latest bounds */
  void* base;
  int64_t offset;
  int64_t itemsize;
  int64_t shape[TM_TENSOR_MAX_DIMS];
  int64_t strides[TM_TENSOR_MAX_DIMS];
  /* Read the history through tm_view_of(). Its bounds are addresses. */
  tm_step history_[TM_TENSOR_MAX_STEPS];
  int64_t values_[TM_TENSOR_MAX_STEPS][TM_TENSOR_MAX_DIMS];
} tm_tensor;

/* A dense tensor in C order. Tensors conflict by address, so `base` may be a device's, or made up.
 */
TM_API tm_status tm_tensor_init(tm_tensor* t, void* base, int32_t ndim, const int64_t* shape,
                                int64_t itemsize);

/* Along each axis, shape[i] elements from start[i] on, step[i] apart. A step may be negative, and
 * NULL means 1 for all. Every element must lie in `src`. */
TM_API tm_status tm_tensor_view(const tm_tensor* src, tm_tensor* dst, const int64_t* start,
                                const int64_t* shape, const int64_t* step);

/* The same elements in another shape, of which one size may be -1. It is refused if it needs a
 * copy. */
TM_API tm_status tm_tensor_reshape(const tm_tensor* src, tm_tensor* dst, int32_t ndim,
                                   const int64_t* shape);

/* Axis i of `dst` is axis permutation[i] of `src`; negative ones count from the end. */
TM_API tm_status tm_tensor_transpose(const tm_tensor* src, tm_tensor* dst,
                                     const int32_t* permutation);

/* A dense tensor of the same shape at `new_base`, with a new history. Copying the elements is up to
 * the caller. The two differ only in the `kind` that they give. */
TM_API tm_status tm_tensor_clone(const tm_tensor* src, tm_tensor* dst, void* new_base);
TM_API tm_status tm_tensor_contiguous(const tm_tensor* src, tm_tensor* dst, void* new_base);

/* The first and the last byte, from the base and inclusive; 0 and -1 if there are no elements. */
TM_API tm_status tm_tensor_bounds(const tm_tensor* t, int64_t* first, int64_t* last);

/* The tensor as a view, with its history. It borrows from *t, which must stay where and as it is
 * while the view is in use. For NULL, or a struct that no call made, every call refuses the view.
 */
TM_API tm_view tm_view_of(const tm_tensor* t);

#ifdef __cplusplus
}
#endif
#endif
