#pragma once

#include <span>

#include "sim/buffer.hpp"

// A card's writes to a GPU are posted: the GPU may not see them when their completion comes.

namespace rdmio::sim {

/// As `copy_pieces`, for a card that reads `from` and one that writes `to`. Each piece has the key
/// of its region, or 0.
void move_bytes(world& w, std::span<const posted_buffer::piece> to,
                std::span<const posted_buffer::piece> from, std::uint64_t offset,
                std::uint64_t count);
/// A card's read of a GPU comes after all its writes to that GPU.
void note_read(world& w, std::span<const posted_buffer::piece> from);
void land_device_writes(world& w, const card& writer, int gpu);
/// To every GPU.
void land_device_writes(world& w, const card& writer);

}  // namespace rdmio::sim
