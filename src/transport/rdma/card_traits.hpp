#pragma once

#include <infiniband/verbs.h>

namespace rdmio::detail {

/// The ways in which kinds of card differ. The defaults are InfiniBand's and RoCE's.
struct card_traits {
  static constexpr card_traits iwarp() noexcept {
    return {.has_atomics = false,
            .has_immediate_data = false,
            .has_ack_timeout = false,
            .has_path_mtu = false,
            .completion_means_arrival = false,
            .completes_in_order = false,
            .acceptor_may_send_first = false,
            .read_sink_access = IBV_ACCESS_REMOTE_WRITE,
            .stops_on_disconnect = true};
  }

  /// If not, those that it advertises are not to be used.
  bool has_atomics = true;
  bool has_immediate_data = true;
  bool has_ack_timeout = true;
  bool has_path_mtu = true;
  /// If not, the completion of a SEND or a WRITE means only that this end's TCP has the bytes.
  bool completion_means_arrival = true;
  /// Whether a completion also stands for all earlier requests. Soft-iWARP keeps reading the buffer
  /// of an unsignalled one.
  bool completes_in_order = true;
  bool acceptor_may_send_first = true;
  /// What the destination of a READ must be registered with. Where that is remote write, the peer
  /// learns the key.
  unsigned read_sink_access = IBV_ACCESS_LOCAL_WRITE;
  /// Whether the peer's disconnect fails this end's requests, before its event comes.
  bool stops_on_disconnect = false;

  /// Soft-RoCE finishes the packet that it is copying when a memory window goes. Soft-iWARP answers
  /// a READ to its end, even when the registration goes.
  enum class access_end { with_key, with_registration, with_queue_pair };
  access_end access_ends = access_end::with_key;
};

}  // namespace rdmio::detail
