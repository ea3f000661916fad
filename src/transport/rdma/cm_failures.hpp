#pragma once

#include <rdmio/error.hpp>
#include <rdmio/verbs/cm_event.hpp>

#include <optional>
#include <string>

// What the connection manager and the card report, in the words of someone who has to fix it.

namespace rdmio::detail {

/// For an event that is not the one that a connecting id waits for. Nothing if it does no harm.
std::optional<error> dial_failure(const verbs::cm_event& event);
/// Whether a server may have rejected the request without one of our reasons. On iWARP that can
/// look the same as nobody listening.
bool is_bare_rejection(const verbs::cm_event& event);
/// For a call of a connecting id that failed by itself.
error dial_failure(const error& cause);
/// For an event of an id that has been accepted or connected. Nothing if it does no harm.
std::optional<error> connection_failure(const verbs::cm_event& event) noexcept;

error completion_failure(ibv_wc_status status) noexcept;
error device_gone();
/// Fails if a device was asked for, and `id` is bound to another.
result<void> check_device(const verbs::cm_id& id, const std::string& wanted);

}  // namespace rdmio::detail
