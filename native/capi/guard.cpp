#include "capi/guard.h"

#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>

#include "capi/error.h"
#include "map/tensor_map.h"

namespace tensormap {

tm_status status_of_exception(const char* operation) noexcept {
  const auto fail = [operation](tm_status status, const char* cause) {
    char message[512];  // not on the heap, which may be what ran out
    std::snprintf(message, sizeof message, "%s: %s", operation, cause);
    capi::set_last_error(message);
    return status;
  };
  try {
    throw;
  } catch (const std::invalid_argument& error) {
    return fail(TM_INVALID_ARGUMENT, error.what());
  } catch (const std::overflow_error& error) {
    return fail(TM_OVERFLOW, error.what());
  } catch (const MapFull& error) {
    return fail(TM_MAP_FULL, error.what());
  } catch (const std::length_error& error) {
    return fail(TM_NO_MEMORY, error.what());
  } catch (const std::logic_error& error) {
    return fail(TM_WRONG_STATE, error.what());
  } catch (const std::bad_alloc&) {
    return fail(TM_NO_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return fail(TM_NO_MEMORY, error.what());
  } catch (...) {
    return fail(TM_NO_MEMORY, "an exception of unknown type");
  }
}

void refuse_null(const char* name) { throw std::invalid_argument(std::string(name) + " is NULL"); }

}  // namespace tensormap
