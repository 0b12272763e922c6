// The calling thread's message for tm_last_error().
#pragma once

#include <string_view>

namespace tensormap::capi {

void set_last_error(std::string_view message) noexcept;
// As "operation: cause". It takes nothing from the heap, which may be what ran out.
void set_last_error(std::string_view operation, std::string_view cause) noexcept;

}  // namespace tensormap::capi
