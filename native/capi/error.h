// The calling thread's message for tm_last_error().
#pragma once

#include <string_view>

namespace tensormap::capi {

void set_last_error(std::string_view message) noexcept;

}  // namespace tensormap::capi
