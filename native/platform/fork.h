// Noticing a fork.
#pragma once

namespace tensormap {

// How many forks lie between this process and the one that loaded the library. Threads do not
// survive a fork, so whoever owns some compares this with the value it saw when it started them.
unsigned fork_generation();

}  // namespace tensormap
