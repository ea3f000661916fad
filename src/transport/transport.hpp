#pragma once

#include <rdmio/options.hpp>
#include <rdmio/task.hpp>

#include <memory>
#include <string>

#include "base/ip_address.hpp"
#include "transport/link.hpp"

// How links come to be. Each transport has a `dial` and a `listen` function in these terms.

namespace rdmio::detail {

class credentials;

/// Checked options that own their text. The inherited texts are empty.
struct link_settings : connection_options {
  std::string device_name;
  /// For a dial on RDMA: the link is to carry bulk data beside a connection's path.
  bool for_bulk = false;
  /// For a dial: the address to start from, and so the card.
  std::optional<ip_address> source = std::nullopt;
  /// Whether `rails`, which is never 0 here, also holds for a connection that begins on TCP.
  bool rails_on_tcp = false;
  /// Whether every link must pass a TLS handshake.
  bool secured = false;
  /// For that of a first link. Further links have a key of their connection instead.
  std::shared_ptr<credentials> own_credentials = nullptr;
  std::string name_to_verify = {};

  bool operator==(const link_settings&) const = default;
};

/// An address through which a card's port, or on TCP an interface, is reached.
struct card_address : interface_address {
  /// The same for all addresses of one port.
  std::uint8_t card = 0;
  /// The port's rate. 0 if it is down, or on TCP.
  std::uint16_t gigabits = 0;
  /// On RDMA.
  std::string device = {};
  std::uint8_t port = 0;
};

/// A client that has knocked. It belongs to no loop yet, so it may be handed to another thread.
/// Destroying it turns the client away.
class arrival {
 public:
  virtual ~arrival() = default;
  virtual transport_kind kind() const noexcept = 0;
  virtual task<result<link_ptr>> open(loop_core& owner, const link_settings& settings,
                                      link_events& events) = 0;
  /// Tells it which resource has run out, unless `open` has got further than that.
  virtual void refuse(const error& cause) noexcept = 0;
};

class acceptor_events {
 public:
  virtual void on_arrival(std::unique_ptr<arrival> client) noexcept = 0;
  /// Descriptors have run out, and a client waits. Asks for one to be freed.
  virtual void on_exhausted() noexcept = 0;
  /// No client will arrive any more. The acceptor must not be destroyed from here.
  virtual void on_broken(error cause) noexcept = 0;

 protected:
  ~acceptor_events() = default;
};

/// Listens for as long as it exists.
class acceptor {
 public:
  virtual ~acceptor() = default;
};

}  // namespace rdmio::detail
