#include "capi/guard.h"

#include <new>
#include <stdexcept>
#include <string>

#include "capi/error.h"

namespace tensormap {

tm_status status_of_exception(const char* operation) noexcept {
  const auto fail = [operation](tm_status status, const char* cause) {
    capi::set_last_error(operation, cause);
    return status;
  };
  try {
    throw;
  } catch (const StatusError& error) {
    return fail(error.status, error.what());
  } catch (const std::invalid_argument& error) {
    return fail(TM_INVALID_ARGUMENT, error.what());
  } catch (const std::overflow_error& error) {
    return fail(TM_OVERFLOW, error.what());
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

void refuse_range(const char* name, int64_t value, int64_t low, int64_t high) {
  throw std::invalid_argument(std::string(name) + " must be from " + std::to_string(low) + " to " +
                              std::to_string(high) + ", not " + std::to_string(value));
}

}  // namespace tensormap
