#include "bindings/runtime/observer.h"

namespace tensormap::bindings {
namespace {

class PythonObserver final : public Observer {
 public:
  explicit PythonObserver(nb::object observer) : observer_(std::move(observer)) {}

  bool needs_gil() const override { return true; }
  void waiting_for_room() override { observer_.attr("waiting")("room"); }
  void waiting_for_all() override { observer_.attr("waiting")("all"); }
  void submitted(Task& task, nb::handle record) override {
    observer_.attr("on_submitted")(nb::handle(task.object()), record);
  }
  bool parks(Task& task) override {
    return nb::cast<bool>(observer_.attr("parks")(nb::handle(task.object())));
  }
  nb::object surround(Task& task, nb::handle values) override {
    const auto [args, kwargs] = split_arguments(values, task.held.work->call.kwnames);
    return observer_.attr("on_running")(nb::handle(task.object()), task.record(), args, kwargs);
  }
  void published(Task& task) override { observer_.attr("finished")(nb::handle(task.object())); }

 private:
  const nb::object observer_;
};

}  // namespace

std::unique_ptr<Observer> python_observer(nb::object observer) {
  return std::make_unique<PythonObserver>(std::move(observer));
}

}  // namespace tensormap::bindings
