#include "bindings/calls/tables.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <mutex>

#include "bindings/calls/walker.h"

namespace tensormap::bindings::tables {
namespace {

constexpr size_t kSmallest = 256;

struct Table {
  std::vector<nb::object> values;  // of a dict, each key and then its item
  Digest digest;
  bool is_dict;
  uint64_t version;
};
using Tables = std::array<std::shared_ptr<const Table>, 4>;

TableLock lock;
Tables& remembered = *new Tables;  // newest first

size_t size_of(PyObject* container) {
  return static_cast<size_t>(PyDict_Check(container) ? PyDict_GET_SIZE(container)
                                                     : Py_SIZE(container));
}

// A number that no other dict has, and that any change replaces; 0 where there is none.
uint64_t version_of([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX < 0x030E0000
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
#pragma GCC diagnostic pop
#else
  return 0;
#endif
}

bool holds_the_same(const Table& table, PyObject* container) {
  if (table.is_dict != static_cast<bool>(PyDict_Check(container))) return false;
  nb::ft_object_guard guard(container);
  if (table.digest.size() != size_of(container)) return false;
  if (!table.is_dict) {
    static_assert(sizeof(nb::object) == sizeof(PyObject*));
    return std::memcmp(PySequence_Fast_ITEMS(container), table.values.data(),
                       table.values.size() * sizeof(PyObject*)) == 0;
  }
  if (table.version && table.version == version_of(container)) return true;
  const nb::object* known = table.values.data();
  PyObject *key, *item;
  for (Py_ssize_t at = 0; PyDict_Next(container, &at, &key, &item); known += 2) {
    if (key != known[0].ptr() || item != known[1].ptr()) return false;
  }
  return true;
}

}  // namespace

std::optional<Digest> recall(PyObject* container) {
  if (size_of(container) < kSmallest) return std::nullopt;
  std::unique_lock guard(lock);
  const Tables tables = remembered;
  guard.unlock();
  for (const auto& table : tables) {
    if (table && holds_the_same(*table, container)) return table->digest;
  }
  return std::nullopt;
}

void remember(PyObject* container) {
  if (size_of(container) < kSmallest) return;
  auto table = std::make_shared<Table>();
  table->is_dict = PyDict_Check(container);
  table->version = table->is_dict ? version_of(container) : 0;
  bool inert = true;
  for_each_item(container, [&](PyObject* key, PyObject* item) {
    if (!(inert = inert && is_inert(item) && (!key || is_inert(key)))) return;
    if (key) table->values.push_back(nb::borrow(key));
    table->values.push_back(nb::borrow(item));
    table->digest.add(key, item);
  });
  if (!inert) return;
  std::shared_ptr<const Table> oldest = std::move(table);
  std::lock_guard guard(lock);
  for (auto& each : remembered) each.swap(oldest);
}

void forget_all() {
  Tables dropped;
  std::lock_guard guard(lock);
  dropped.swap(remembered);
}

}  // namespace tensormap::bindings::tables
