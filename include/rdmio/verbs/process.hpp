#pragma once

#include <rdmio/detail/language.hpp>

#include <cstdint>
#include <optional>

namespace rdmio::verbs {

/// How many bytes this process may pin, or nothing if there is no limit or CAP_IPC_LOCK lifts it.
/// Each registration is charged in whole pages, overlapping ones again, and a card's queues count.
std::optional<std::uint64_t> locked_memory_limit() noexcept;

/// Makes `fork()` safe for registered memory, and says whether it is. Opening a device or a
/// connection-manager channel calls this. On kernels that copy pinned pages on fork it changes
/// nothing. On older ones it calls `ibv_fork_init`, which hides registered pages from the child,
/// fails if other code has registered memory already, and needs RDMAV_HUGEPAGES_SAFE=1 in the
/// environment for huge pages. Thread-safe.
bool prepare_for_fork() noexcept;

}  // namespace rdmio::verbs
