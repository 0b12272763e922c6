#include "platform/pages.h"

namespace tensormap::platform {

bool is_resident(const void*) { return true; }
void advise_huge_pages(void*, size_t) {}
void trim_heap() {}

}  // namespace tensormap::platform
