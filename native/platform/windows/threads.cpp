// Every thread gets the stack that the program's file asks for, as its first thread does. Signals
// have a thread of their own.
#include "platform/threads.h"

#include <thread>

namespace tensormap {

struct Thread::Handle {
  std::thread thread;
};

Thread::Thread() = default;
Thread::Thread(Thread&&) noexcept = default;
Thread& Thread::operator=(Thread&&) noexcept = default;
Thread::~Thread() = default;

Thread::Thread(std::function<void()> body) : handle_(new Handle{std::thread(std::move(body))}) {}

void Thread::join() {
  handle_->thread.join();
  handle_.reset();
}

void Thread::detach() {
  handle_->thread.detach();
  handle_.reset();
}

void start_background_thread(std::function<void()> body) { Thread(std::move(body)).detach(); }

}  // namespace tensormap
