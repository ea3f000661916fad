#pragma once

#include <span>

#include "sim/world.hpp"

namespace rdmio::sim {

struct queue_pair;

struct protection_domain : object, ibv_pd {
  static constexpr object_kind tag = object_kind::protection_domain;
};

/// In place of a GPU's number, for a dma-buf that is only a file.
inline constexpr int unattached_gpu = -1;

struct memory_region : object, ibv_mr {
  static constexpr object_kind tag = object_kind::memory_region;
  bool on_device() const { return device_memory.bytes != nullptr; }

  std::byte* data = nullptr;
  std::uint64_t iova = 0;  ///< the address of `data` in work requests
  unsigned access = 0;
  int posted = 0;  ///< uses by requests that have not completed
  gpu_range device_memory;
};

struct memory_window : object, ibv_mw {
  static constexpr object_kind tag = object_kind::memory_window;

  memory_region* region = nullptr;  ///< null while unbound
  std::uint32_t bound_key = 0;
  std::uint32_t queue_pair_number = 0;
  std::byte* data = nullptr;
  std::uint64_t iova = 0;
  std::uint64_t length = 0;
  unsigned access = 0;
};

/// A request to bind a window, by numbers, since the objects may be gone when the card gets to it.
struct window_binding {
  std::uint32_t window = 0;
  std::uint32_t region = 0;
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  unsigned access = 0;
};

inline std::uint32_t number_in(std::uint32_t key) { return key >> 8; }
inline protection_domain& domain_of(ibv_pd* pd) { return *static_cast<protection_domain*>(pd); }

// These report a violation when they return null or false.
std::byte* local_bytes(world& w, const object& user, const ibv_pd* pd, const ibv_sge& entry,
                       unsigned access);
std::byte* remote_bytes(world& w, const queue_pair& responder, std::uint32_t key,
                        std::uint64_t address, std::uint64_t length, unsigned access);
bool bind_window(world& w, const queue_pair& qp, std::uint32_t key, const window_binding& binding);
bool invalidate_window(world& w, const queue_pair& qp, std::uint32_t key);

/// For a local or a remote key, also a window's. Null if there is none.
const memory_region* region_behind(world& w, std::uint32_t key);
/// Empty unless the address is an attached GPU's.
gpu_range gpu_range_at(const world& w, std::uint64_t address);
bool is_mapped(const void* address, std::size_t length);

ibv_mw* allocate_window(ibv_pd* pd, ibv_mw_type type);
int free_window(ibv_mw* mw);

}  // namespace rdmio::sim
