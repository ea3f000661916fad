#pragma once

#include <rdmio/transfer.hpp>

#include <vector>

#include "base/bytes.hpp"

// A message that lies in several places is a list of runs. Each has its `local_offset` from the
// lowest address among them, and its `remote_offset` in the message.

namespace rdmio::detail {

/// Returns that address, with the size of the message. Neighbours stay apart, since no copy may
/// cross from one allocation into the next.
std::span<std::byte> list_runs(std::span<const byte_view> places, std::vector<transfer>& runs);

/// The runs of some of the message, cut to at most `longest` bytes each.
std::vector<transfer> runs_within(std::span<const transfer> runs, std::uint64_t offset,
                                  std::size_t size, std::size_t longest = SIZE_MAX);

/// Appends where those bytes lie. With no runs, the message lies together.
void add_places(std::vector<byte_view>& to, const std::byte* base, std::span<const transfer> runs,
                std::uint64_t offset, std::size_t size);

}  // namespace rdmio::detail
