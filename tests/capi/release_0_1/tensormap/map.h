/* The dependency map: which earlier tasks must a new one follow?
 *
 * Task ids never decrease. A call that fails changes nothing. A map has no lock: calls on one map,
 * lookups included, must not run at the same time.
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

/* The tasks of the last successful tm_map_add_task or tm_map_lookup_all, once more. */
TM_API tm_status tm_map_last_result(const tm_map* map, uint64_t* tasks, size_t room, size_t* count);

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
