#include "platform/processes.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <system_error>
#include <vector>

namespace tensormap::platform {
namespace {

void* map(void* address, size_t bytes, int flags) {
  void* memory = mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return memory;
}

// The children that have not been waited for. 0 stands for one that has.
struct Children : std::vector<pid_t> {
  ~Children() {
    std::erase(*this, 0);
    for (const pid_t child : *this) kill(child, SIGKILL);
    for (const pid_t child : *this) waitpid(child, nullptr, 0);
  }
};

}  // namespace

void* map_shared(size_t bytes) { return map(nullptr, bytes, MAP_SHARED); }

void* map_at(uintptr_t address, size_t bytes, bool shared) {
  // Without MAP_FIXED the address is a hint, which is followed if the place is free.
  void* const wanted = reinterpret_cast<void*>(address);
  void* const memory = map(wanted, bytes, MAP_POPULATE | (shared ? MAP_SHARED : MAP_PRIVATE));
  if (memory == wanted) return memory;
  munmap(memory, bytes);
  char text[64];
  std::snprintf(text, sizeof text, "cannot map memory at %p", wanted);
  throw std::system_error(EADDRINUSE, std::generic_category(), text);
}

struct SharedMonitor::State {
  pthread_mutex_t mutex;
  pthread_cond_t changed;
};

SharedMonitor::SharedMonitor() : state_(static_cast<State*>(map_shared(sizeof(State)))) {
  pthread_mutexattr_t for_mutex;
  pthread_mutexattr_init(&for_mutex);
  pthread_mutexattr_setpshared(&for_mutex, PTHREAD_PROCESS_SHARED);
  pthread_mutex_init(&state_->mutex, &for_mutex);
  pthread_condattr_t for_condition;
  pthread_condattr_init(&for_condition);
  pthread_condattr_setpshared(&for_condition, PTHREAD_PROCESS_SHARED);
  pthread_cond_init(&state_->changed, &for_condition);
}

void SharedMonitor::lock() { pthread_mutex_lock(&state_->mutex); }
void SharedMonitor::unlock() { pthread_mutex_unlock(&state_->mutex); }
void SharedMonitor::wait() { pthread_cond_wait(&state_->changed, &state_->mutex); }
void SharedMonitor::notify_all() { pthread_cond_broadcast(&state_->changed); }

void run_in_children(int count, const std::function<int(int)>& body,
                     const std::function<void(const ChildEnd&)>& ended) {
  std::fflush(nullptr);      // or each child would write it again
  signal(SIGCHLD, SIG_DFL);  // if it were ignored, the children's statuses would be lost
  const pid_t parent = getpid();
  Children children;
  children.reserve(count);
  for (int index = 0; index < count; ++index) {
    const pid_t child = fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (child == 0) {
      children.clear();
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      std::exit(getppid() == parent ? body(index) : 1);
    }
    children.push_back(child);
  }
  while (count > 0) {
    int status;
    const pid_t pid = waitpid(-1, &status, 0);
    if (pid < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category(), "wait");
    const auto child = std::ranges::find(children, pid);
    if (child == children.end()) continue;
    *child = 0;
    --count;
    const int index = child - children.begin();
    if (WIFSIGNALED(status)) return ended({index, 0, strsignal(WTERMSIG(status))});
    ended({index, WEXITSTATUS(status), nullptr});
  }
}

}  // namespace tensormap::platform
