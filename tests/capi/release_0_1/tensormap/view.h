/* Views of memory, real or not, and whether two of them share a byte. */
#ifndef TENSORMAP_VIEW_H
#define TENSORMAP_VIEW_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tensormap/status.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TM_MAX_DIMS 64

/* No method ever calls views disjoint that share a byte. All but TM_EXACT raise false alarms. */
typedef int32_t tm_method;
enum {
  TM_EXACT = 0,
  TM_BBOX = 1, /* byte bounds */
  TM_HBB = 2,  /* the bounds along both histories */
  TM_GCD = 3   /* bounds, then the gcd of the strides */
};

/* One step on the way from a storage to a view. Only TM_HBB reads them. */
enum { TM_STEP_VIEW = 0, TM_STEP_RESHAPE = 1, TM_STEP_TRANSPOSE = 2 };
typedef struct tm_step {
  int32_t kind;
  int32_t count;
  const int64_t* values; /* a view's first and last byte, the shape, or the permutation */
} tm_step;

/* Element (i, j, ...) is the `itemsize` bytes at offset + i * strides[0] + j * strides[1] + ...
 * from `data`, or from the start of the logical storage. Fields that are left zero do the usual
 * thing. Calls read the arrays that a view points to and keep none of them. */
typedef struct tm_view {
  const void* data; /* host memory, which conflicts by address; NULL for a logical storage */
  uint64_t storage; /* when data is NULL: any number that names the storage */
  uint64_t tile;    /* when data is NULL: different tiles of a storage never overlap */
  int64_t offset;
  int64_t itemsize;
  int32_t ndim;
  int32_t steps;          /* the length of `history` */
  const int64_t* shape;   /* `ndim` sizes */
  const int64_t* strides; /* `ndim` strides in bytes, of any sign; NULL for dense C order */
  const tm_step* history; /* optional; it starts with a view step */
} tm_view;

/* A strided array in host memory. */
static inline tm_view tm_array(const void* data, int32_t ndim, const int64_t* shape,
                               const int64_t* strides, int64_t itemsize) {
  tm_view view = {data, 0, 0, 0, itemsize, ndim, 0, shape, strides, NULL};
  return view;
}

/* `size` bytes of host memory. */
static inline tm_view tm_bytes(const void* data, int64_t size) {
  return tm_array(data, 0, NULL, NULL, size);
}

/* A strided array in a logical storage, which needs no memory behind it. */
static inline tm_view tm_logical(uint64_t storage, int64_t offset, int32_t ndim,
                                 const int64_t* shape, const int64_t* strides, int64_t itemsize) {
  tm_view view = {NULL, storage, 0, offset, itemsize, ndim, 0, shape, strides, NULL};
  return view;
}

/* Bytes [offset, offset + size) of one tile of a logical storage. */
static inline tm_view tm_region(uint64_t storage, int64_t offset, int64_t size, uint64_t tile) {
  tm_view view = {NULL, storage, tile, offset, size, 0, 0, NULL, NULL, NULL};
  return view;
}

/* Sets *result to false only if the views share no byte. */
TM_API tm_status tm_overlaps(const tm_view* a, const tm_view* b, tm_method method, bool* result);

typedef enum tm_verdict { TM_DISJOINT = 0, TM_OVERLAP = 1, TM_UNKNOWN = 2 } tm_verdict;

typedef struct tm_explanation {
  tm_verdict verdict;
  const char* decided_by;       /* the name of the deciding test; never freed */
  int64_t index_a[TM_MAX_DIMS]; /* for TM_OVERLAP: two elements that share a byte */
  int64_t index_b[TM_MAX_DIMS];
} tm_explanation;

/* About a millisecond of search: the budget of tm_overlaps and of maps. */
#define TM_DEFAULT_WORK 400000

/* The answer of tm_overlaps with its reason, within a budget of `max_work`. */
TM_API tm_status tm_explain(const tm_view* a, const tm_view* b, tm_method method, uint64_t max_work,
                            tm_explanation* result);

#ifdef __cplusplus
}
#endif
#endif
