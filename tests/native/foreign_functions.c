/* What test_foreign_call.cpp calls. Each stores its arguments, as doubles, through the first.
 *
 * It includes nothing and needs no constant, so that `.ci/run macos` can compile it for Apple's
 * arm64 and run it under Linux. */
#include "foreign_functions.h"

#define KEEP(type, name) *seen++ = (double)name;
#define DEFINE(result, function, PARAMETERS, answer)                        \
  FOREIGN result function(volatile double* seen PARAMETERS(AS_PARAMETER)) { \
    PARAMETERS(KEEP)                                                        \
    return answer;                                                          \
  }

FOREIGN_FUNCTIONS(DEFINE)
