// Threads that the program does not know of.
#pragma once

#include <functional>

namespace tensormap {

// Runs `body` on a detached thread that gets no signal but its own faults, since signals belong to
// the program's threads. Throws if no thread can be started.
void start_background_thread(std::function<void()> body);

}  // namespace tensormap
