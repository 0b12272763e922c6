/* Runs C functions in parallel, so that memory ends as if they had run in order of submission.
 *
 * Any thread may submit and wait, but a task may not (TM_WRONG_STATE), unless it made the runtime.
 * A runtime does not survive a fork: in the child, every call but destroy gives TM_WRONG_STATE.
 *
 * In a struct with a `struct_size`, set that to the struct's sizeof. Other fields that are left
 * zero take their defaults. */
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
  uint64_t window;    /* the most unfinished tasks, 16384; submit then blocks */
} tm_runtime_options;

/* `options` may be NULL. */
TM_API tm_status tm_runtime_create(const tm_runtime_options* options, tm_runtime** runtime);

/* A kind of unit, with workers of its own. */
typedef struct tm_queue {
  uint32_t struct_size;
  int32_t workers; /* these two as in tm_runtime_options */
  uint64_t core_mask;
  const char* name;
} tm_queue;

typedef struct tm_runtime_config {
  uint32_t struct_size;
  tm_method method;
  uint64_t window;
  const tm_queue* queues; /* with none, there is one called "default" */
  size_t queue_count;
  size_t heap_size; /* the bytes of the ring heap */
  void* heap;       /* its memory, which is never read or written; NULL to have it allocated */
  bool trace;       /* record every task, for tm_runtime_save_trace */
} tm_runtime_config;

TM_API tm_status tm_runtime_create_with(const tm_runtime_config* config, tm_runtime** runtime);

/* Waits for every task and frees the runtime, which no other thread may be using. NULL is allowed.
 * It is freed even if this gives TM_TASK_FAILED, for a failure that no wait has reported. */
TM_API tm_status tm_runtime_destroy(tm_runtime* runtime);

/* Runs function(argument) after the earlier tasks that conflict with these accesses. A view that is
 * both read and written need only be among the writes. The views are read now; what `argument`
 * points to must last until the task has run. The function must return normally. */
TM_API tm_status tm_runtime_submit(tm_runtime* runtime, void (*function)(void*), void* argument,
                                   const tm_view* reads, size_t read_count, const tm_view* writes,
                                   size_t write_count);

typedef enum tm_outcome {
  TM_DONE = 0,
  TM_FAILED = 1, /* later tasks that conflict with this one are skipped, and theirs in turn */
  TM_PENDING = 2 /* the work goes on elsewhere, until tm_runtime_complete */
} tm_outcome;

/* What a running task is told. It lasts until the function returns. */
typedef struct tm_turn {
  uint32_t struct_size;
  int32_t worker; /* within the task's queue, from 0 */
  uint64_t task;
  tm_runtime* runtime;
} tm_turn;

/* The struct, its strings and its views are read when it is submitted, and not kept. */
typedef struct tm_task {
  uint32_t struct_size;
  int32_t priority;  /* among the ready tasks of a queue, higher runs first */
  const char* name;  /* for errors and the trace, in UTF-8 */
  const char* queue; /* the first queue if NULL */
  tm_outcome (*function)(void* argument, const tm_turn* turn);
  /* Optional: called in place of `function` if the task is skipped because task `cause` failed. */
  void (*skipped)(void* argument, uint64_t cause);
  void* argument;
  /* If not 0, the task gets a copy of so many bytes, aligned as by malloc, until it has ended. */
  size_t argument_size;
  const tm_view* reads;
  size_t read_count;
  const tm_view* writes;
  size_t write_count;
} tm_task;

/* As tm_runtime_submit. Ids count all tasks from 0, replayed ones too; `id` may be NULL. */
TM_API tm_status tm_runtime_submit_task(tm_runtime* runtime, const tm_task* task, uint64_t* id);

/* Ends a task that returns TM_PENDING, with TM_DONE or TM_FAILED. Call it once, from any thread or
 * task, after the task has started: it may come before the function returns. */
TM_API tm_status tm_runtime_complete(tm_runtime* runtime, uint64_t task, tm_outcome outcome);

/* Waits for every task submitted so far. If any failed, it gives TM_TASK_FAILED, once, and tasks
 * that are submitted afterwards are no longer skipped for them. */
TM_API tm_status tm_runtime_wait(tm_runtime* runtime);

/* Waits only for the tasks that read or write `view`. TM_TASK_FAILED if one that writes it failed
 * or was skipped; tm_runtime_wait will report that again. */
TM_API tm_status tm_runtime_wait_view(tm_runtime* runtime, const tm_view* view);

/* The ring heap. A buffer belongs to a scope, and is free again once that scope is closed and the
 * tasks that read or write it have ended. Scopes may nest or overlap. */
typedef uint64_t tm_scope;
TM_API tm_status tm_runtime_open_scope(tm_runtime* runtime, tm_scope* scope);
/* It does not wait. No task that is submitted from now on may use the scope's buffers. */
TM_API tm_status tm_runtime_close_scope(tm_runtime* runtime, tm_scope scope);
/* `size` bytes, aligned to 64 and not cleared. It waits for the tasks that still use that place.
 * TM_NO_MEMORY if the buffers of open scopes leave no gap so large. */
TM_API tm_status tm_runtime_alloc(tm_runtime* runtime, tm_scope scope, size_t size, void** buffer);

/* Between these two calls, tasks from every thread are recorded instead of run, and their ids are
 * their places in the graph. Waiting is refused. The graph keeps the buffers of all scopes that
 * were open meanwhile. If a submission failed, the graph lacks that task. */
typedef struct tm_graph tm_graph;
TM_API tm_status tm_runtime_begin_capture(tm_runtime* runtime);
TM_API tm_status tm_runtime_end_capture(tm_runtime* runtime, tm_graph** graph);
/* Runs a graph of this runtime after all earlier tasks, with no analysis, and then is as
 * tm_runtime_wait. Other threads' submissions wait meanwhile. */
TM_API tm_status tm_runtime_replay(tm_runtime* runtime, const tm_graph* graph);
/* Before or after its runtime, but not during a replay. NULL is allowed. */
TM_API void tm_graph_destroy(tm_graph* graph);

/* Writes the tasks that have ended as JSON, which ui.perfetto.dev opens. It needs `trace`. */
TM_API tm_status tm_runtime_save_trace(tm_runtime* runtime, const char* path);

#ifdef __cplusplus
}
#endif
#endif
