#pragma once

#include <rdma/rdma_cma.h>

#include <rdmio/error.hpp>

#include "base/fork.hpp"

// librdmacm opens each device once and never closes it, so a forked child finds its parent's
// contexts there. It cannot post through them, would take the parent's events, and would keep the
// parent's queue pairs alive. So a child closes their descriptors and opens each device again.

namespace rdmio::detail {

/// Notes a context that librdmacm has given out. It may be null.
void note_shared_context(ibv_context* context, const fork_guard& held) noexcept;
/// The same for the one that `id` has just been bound to. If that is an ancestor's, the id gets
/// this process's own in its place.
void adopt_context(rdma_cm_id& id, const fork_guard& held) noexcept;
/// Opens again what an ancestor had open. Call it before any id is bound.
result<> reopen_inherited_contexts(const fork_guard& held) noexcept;

}  // namespace rdmio::detail
