// Starting threads.
#pragma once

#include <functional>
#include <memory>

namespace tensormap {

// Like std::thread, but with a stack that is fit for a user's code: macOS gives a std::thread
// 512 KB, and musl less.
class Thread {
 public:
  Thread();
  explicit Thread(std::function<void()> body);  // throws std::system_error
  Thread(Thread&&) noexcept;
  Thread& operator=(Thread&&) noexcept;
  ~Thread();  // it must have been joined or detached

  bool joinable() const { return handle_ != nullptr; }
  void join();
  void detach();

 private:
  struct Handle;
  std::unique_ptr<Handle> handle_;
};

// Runs `body` on a detached thread that gets no signal but its own faults, since signals belong to
// the program's threads. Throws if no thread can be started.
void start_background_thread(std::function<void()> body);

}  // namespace tensormap
