#include "platform/threads.h"

#include <pthread.h>
#include <signal.h>

#include <memory>
#include <thread>

namespace tensormap {

void start_background_thread(std::function<void()> body) {
  sigset_t all, before;
  sigfillset(&all);
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
  pthread_sigmask(SIG_BLOCK, &all, &before);  // the new thread inherits the mask
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> guard(&before, restore);
  std::thread(std::move(body)).detach();
}

}  // namespace tensormap
