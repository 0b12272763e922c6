// The pages behind a range of memory.
#pragma once

#include <cstddef>

namespace tensormap::platform {

// Whether the first whole page from `data` on has memory behind it yet. True where that is unknown.
bool is_resident(const void* data);

// Asks that the whole pages in the range be huge ones when they are first touched. It is a hint.
void advise_huge_pages(void* data, size_t bytes);

// Gives freed pages back to the system. glibc keeps them for the thread that had allocated them.
void trim_heap();

}  // namespace tensormap::platform
