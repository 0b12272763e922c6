#include "platform/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace tensormap::platform {
namespace {

uintptr_t page_size() { return sysconf(_SC_PAGESIZE); }

uintptr_t next_page(const void* data) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  return address + -address % page_size();
}

}  // namespace

bool is_resident(const void* data) {
  unsigned char state = 0;
  return mincore(reinterpret_cast<void*>(next_page(data)), 1, &state) == 0 && state & 1;
}

void advise_huge_pages(void* data, size_t bytes) {
  const uintptr_t first = next_page(data);
  const uintptr_t end = (reinterpret_cast<uintptr_t>(data) + bytes) / page_size() * page_size();
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace tensormap::platform
