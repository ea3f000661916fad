#pragma once

#include <rdmio/connection.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

// What the commands that visit a server have in common.

namespace rdmio::cli {

/// Qpid's wire has no greetings and no empty messages, so all that it reaches is a plain echo.
bool is_qpid(std::string_view url);

/// Connects, and makes sure that both ends allow messages of `size` bytes.
task<result<connection>> connect_for(loop& owner, std::string_view url, std::string_view greeting,
                                     std::size_t size);

/// "tcp", or "rdma (mlx5_0)".
std::string describe(const transport_info& path);

/// Fills `bytes` with values that depend on both their position and `number`.
void fill_varied(std::span<std::byte> bytes, std::uint64_t number) noexcept;

/// Fails with the offset of the first difference.
result<void> verify_echo(std::span<const std::byte> sent, std::span<const std::byte> reply);

/// Says more than the library can about a wait for a server that ran into `--timeout`.
error explain_silence(const error& cause, duration timeout);

}  // namespace rdmio::cli
