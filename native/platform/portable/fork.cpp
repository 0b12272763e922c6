#include "platform/fork.h"

namespace tensormap {

unsigned fork_generation() { return 0; }

}  // namespace tensormap
