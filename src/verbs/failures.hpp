#pragma once

#include <rdmio/error.hpp>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace rdmio::detail {

/// The errno in a status that a driver returned, whichever sign it chose. A bare -1 gives EIO.
int errno_in(int status) noexcept;

/// "`doing`: `cause`".
std::unexpected<error> explained(errc kind, std::string_view doing, std::string_view cause,
                                 int number = 0) noexcept;

/// A failed call on a device, which tells a removed device from other causes.
std::unexpected<error> device_failure(int number, std::string_view doing) noexcept;

/// A failed call that pins memory, `size` bytes of it if that is known.
std::unexpected<error> pinning_failure(int number, std::string_view doing,
                                       std::optional<std::uint64_t> size = std::nullopt);

struct device_limit {
  std::string_view what;
  std::uint32_t asked;
  int most;
};

/// A failure to create a queue, blamed on the first of `limits` that was passed, if any was.
std::unexpected<error> queue_failure(int number, std::string_view doing,
                                     std::initializer_list<device_limit> limits);

/// Whether the file is there, but this process may not read and write it. rdma-core then tries
/// other paths, and reports their ENOENT.
bool is_forbidden(const std::string& device_file) noexcept;

std::unexpected<error> no_rdma_on_host(std::string_view doing);
std::unexpected<error> empty_parent(std::string_view doing, std::string_view parent);

}  // namespace rdmio::detail
