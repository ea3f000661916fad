#pragma once

#include <rdmio/connection.hpp>

#include "connection/connection_core.hpp"

namespace rdmio::detail {

struct connection_access {
  static connection wrap(core_ptr opened) noexcept { return connection(std::move(opened)); }
  static connection_core& core(connection& handle) noexcept { return *handle.core_; }
};

}  // namespace rdmio::detail
