#pragma once

#include <rdmio/error.hpp>

namespace rdmio::detail {

/// Makes an event descriptor non-blocking and close-on-exec.
result<> prepare_event_descriptor(int fd) noexcept;

}  // namespace rdmio::detail
