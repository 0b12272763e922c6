#include "platform/threads.h"

#include <pthread.h>
#include <signal.h>

#include <system_error>

namespace tensormap {
namespace {

// glibc's default follows `ulimit -s`, and is kept. The larger size is CPython's on macOS.
constexpr size_t kSmallestDefaultStack = 1 << 20, kStack = 16 << 20;

void* run_and_delete(void* body) {
  (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(body)))();
  return nullptr;
}

}  // namespace

struct Thread::Handle {
  pthread_t thread;
};

Thread::Thread() = default;
Thread::Thread(Thread&&) noexcept = default;
Thread& Thread::operator=(Thread&&) noexcept = default;
Thread::~Thread() = default;

Thread::Thread(std::function<void()> body) : handle_(std::make_unique<Handle>()) {
  auto owned = std::make_unique<std::function<void()>>(std::move(body));
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  size_t stack = 0;
  pthread_attr_getstacksize(&attributes, &stack);
  if (stack < kSmallestDefaultStack) pthread_attr_setstacksize(&attributes, kStack);
  const int error = pthread_create(&handle_->thread, &attributes, run_and_delete, owned.get());
  pthread_attr_destroy(&attributes);
  if (error) throw std::system_error(error, std::generic_category());
  owned.release();
}

void Thread::join() {
  const int error = pthread_join(handle_->thread, nullptr);
  if (error) throw std::system_error(error, std::generic_category());
  handle_.reset();
}

void Thread::detach() {
  pthread_detach(handle_->thread);
  handle_.reset();
}

void start_background_thread(std::function<void()> body) {
  sigset_t all, before;
  sigfillset(&all);
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
  pthread_sigmask(SIG_BLOCK, &all, &before);  // the new thread inherits the mask
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> guard(&before, restore);
  Thread(std::move(body)).detach();
}

}  // namespace tensormap
