/* The dependency map: which earlier tasks must a new one follow?
 *
 * Task ids never decrease, and one that has retired or finished is refused. A call that fails
 * changes nothing. A map has no lock: calls on one map, lookups included, must not run at the same
 * time.
 *
 * Calls that return tasks write at most `room` of them to `tasks` and set *count to the full
 * number, which may be larger. tm_map_last_result then gives the rest. */
#ifndef TENSORMAP_MAP_H
#define TENSORMAP_MAP_H

#include "tensormap/view.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tm_map tm_map;

/* A map of at most `capacity` live entries, allocated now; or with 0, one that grows. */
TM_API tm_status tm_map_create(size_t capacity, tm_method method, tm_map** map);

/* The bytes that tm_map_create_in needs: 512 for each entry, from a capacity of 1024 up. */
TM_API tm_status tm_map_buffer_size(size_t capacity, tm_method method, size_t* size);
/* A map that lies wholly in `buffer`, of any alignment, and never allocates. The buffer must stay
 * in place while the map is in use. It holds nothing else, so destroying it is optional. */
TM_API tm_status tm_map_create_in(void* buffer, size_t size, size_t capacity, tm_method method,
                                  tm_map** map);

/* NULL is allowed. */
TM_API void tm_map_destroy(tm_map* map);

/* Records `task` as a producer of `view`. */
TM_API tm_status tm_map_insert(tm_map* map, const tm_view* view, uint64_t task);

/* The newest live producer that overlaps `view`. *task is set only if *found is. */
TM_API tm_status tm_map_lookup(tm_map* map, const tm_view* view, uint64_t* task, bool* found);

/* Every live producer that overlaps `view`, newest first. */
TM_API tm_status tm_map_lookup_all(tm_map* map, const tm_view* view, uint64_t* tasks, size_t room,
                                   size_t* count);

/* Records the task's accesses, and gives the live tasks that it must follow, ascending. A view
 * that is both read and written need only be among the writes. */
TM_API tm_status tm_map_add_task(tm_map* map, uint64_t task, const tm_view* reads,
                                 size_t read_count, const tm_view* writes, size_t write_count,
                                 uint64_t* tasks, size_t room, size_t* count);

/* Why a task follows another: a set of these bits. */
typedef uint8_t tm_hazards;
enum { TM_READ_AFTER_WRITE = 1, TM_WRITE_AFTER_READ = 2, TM_WRITE_AFTER_WRITE = 4 };

/* As tm_map_add_task, and hazards[i] says why the task follows tasks[i]. */
TM_API tm_status tm_map_add_task_with_hazards(tm_map* map, uint64_t task, const tm_view* reads,
                                              size_t read_count, const tm_view* writes,
                                              size_t write_count, uint64_t* tasks,
                                              tm_hazards* hazards, size_t room, size_t* count);

/* The live tasks that read or write `view`, ascending. A task whose access a later write covered is
 * left out, since that writer finishes after it. If there are none, the memory is free. */
TM_API tm_status tm_map_users(tm_map* map, const tm_view* view, uint64_t* tasks, size_t room,
                              size_t* count);

/* The tasks of the last successful call that gave a list of them, once more; and their hazards, if
 * that call gave those too. */
TM_API tm_status tm_map_last_result(const tm_map* map, uint64_t* tasks, size_t room, size_t* count);
TM_API tm_status tm_map_last_hazards(const tm_map* map, tm_hazards* hazards, size_t room,
                                     size_t* count);

/* Frees one task's entries. Tasks may finish in any order that honours their edges. */
TM_API tm_status tm_map_finish(tm_map* map, uint64_t task);

/* Tasks below `last_task_alive` are dead from now on. O(1). */
TM_API tm_status tm_map_retire(tm_map* map, uint64_t last_task_alive);

/* Frees dead entries now, and what the map remembers of their views. */
TM_API tm_status tm_map_cleanup(tm_map* map);

typedef struct tm_map_stats {
  uint64_t live;       /* entries */
  uint64_t memory;     /* bytes allocated */
  uint64_t searches;   /* of the index */
  uint64_t candidates; /* overlap tests: the sum of the fields below */
  uint64_t by_bounds, by_history, by_dense, by_lattice, by_search;
  uint64_t budget_overruns; /* answered "may overlap" because the search ran out of work */
} tm_map_stats;

TM_API tm_status tm_map_get_stats(tm_map* map, tm_map_stats* stats);

#ifdef __cplusplus
}
#endif
#endif
