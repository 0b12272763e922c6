/* Status codes and error messages, shared by every tensormap header. */
#ifndef TENSORMAP_STATUS_H
#define TENSORMAP_STATUS_H

#ifdef _WIN32
#define TM_API /* the DLL has a list of its exports, and the static library needs none */
#else
#define TM_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tm_status {
  TM_OK = 0,
  TM_INVALID_ARGUMENT = 1,
  TM_OVERFLOW = 2,    /* a size or an offset does not fit 64 bits */
  TM_MAP_FULL = 3,    /* a map of fixed capacity has no room; nothing changed */
  TM_NO_MEMORY = 4,   /* memory or threads ran out */
  TM_WRONG_STATE = 5, /* the call is not allowed here or now */
  TM_TASK_FAILED = 6, /* the wait is over, but a task failed */
  TM_FILE_ERROR = 7
} tm_status;

/* Why the calling thread's last failed call failed; "" if none has. Valid until its next call. */
TM_API const char* tm_last_error(void);

#ifdef __cplusplus
}
#endif
#endif
