/* Runs C functions in parallel, so that memory ends as if they had run in order of submission.
 *
 * Any thread may submit and wait, but a task may not (TM_WRONG_STATE), unless it made the runtime.
 * A runtime does not survive a fork: in the child, every call but destroy gives TM_WRONG_STATE. */
#ifndef TENSORMAP_RUNTIME_H
#define TENSORMAP_RUNTIME_H

#include "tensormap/view.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tm_runtime tm_runtime;

/* A field left zero takes its default. */
typedef struct tm_runtime_options {
  int32_t workers;    /* one for each bit of core_mask, or else for each usable CPU */
  tm_method method;   /* TM_EXACT */
  uint64_t core_mask; /* workers are pinned to these CPUs in turn, where they are available */
  uint64_t window;    /* the most live tasks, 16384; submit then blocks */
} tm_runtime_options;

/* `options` may be NULL. */
TM_API tm_status tm_runtime_create(const tm_runtime_options* options, tm_runtime** runtime);

/* Waits for every task and frees the runtime, which no other thread may be using. NULL is allowed.
 */
TM_API tm_status tm_runtime_destroy(tm_runtime* runtime);

/* Runs function(argument) after the earlier tasks that conflict with these accesses. A view that is
 * both read and written need only be among the writes. The views are read now; what `argument`
 * points to must last until the task has run. The function must return normally. */
TM_API tm_status tm_runtime_submit(tm_runtime* runtime, void (*function)(void*), void* argument,
                                   const tm_view* reads, size_t read_count, const tm_view* writes,
                                   size_t write_count);

/* Waits for every task submitted so far. */
TM_API tm_status tm_runtime_wait(tm_runtime* runtime);

/* Waits only for the tasks that read or write `view`. */
TM_API tm_status tm_runtime_wait_view(tm_runtime* runtime, const tm_view* view);

#ifdef __cplusplus
}
#endif
#endif
