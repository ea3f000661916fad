#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>

#include "path/schemes.hpp"
#include "path/tls/tls_terms.hpp"
#include "wire/handshake_codec.hpp"

namespace rdmio::detail {

class handshake;
class join_listener;

/// An address at which a `join_listener` listens, and from which its connections dial.
struct join_endpoint final : acceptor_events {
  join_endpoint(join_listener& listener, url_scheme kind, card_address place,
                link_settings pinned) noexcept
      : owner(listener), scheme(kind), at(std::move(place)), settings(std::move(pinned)) {}
  virtual ~join_endpoint() = default;

  bool works() const noexcept { return port != 0; }

  void on_arrival(std::unique_ptr<arrival> client) noexcept override;
  void on_exhausted() noexcept override {}
  void on_broken(error cause) noexcept override;

  join_listener& owner;
  url_scheme scheme;
  card_address at;
  /// They keep to this card.
  link_settings settings;
  /// It is TCP, for connections that began on RDMA.
  bool fallback = false;
  std::uint16_t port = 0;
  std::unique_ptr<acceptor> listening;
};

/// Its callers have presented the right token, on a link that has come to `here`.
class join_target : public list_hook<join_target> {
 public:
  /// What this end says in a `join` or a `joined`.
  virtual join_record record() const noexcept = 0;
  /// The target may take the link of `talk`.
  virtual void on_join(handshake& talk, const join_endpoint& here,
                       const join_record& said) noexcept = 0;
  /// Answers the `hello` of a rail.
  virtual result<void> on_rail(handshake& talk, const join_endpoint& here, const join_record& said,
                               const hello& client) = 0;
  /// One has been added, or has failed with `cause`.
  virtual void on_endpoints_changed(const error& cause) noexcept = 0;

 protected:
  ~join_target() = default;
};

/// Takes new paths and rails for connections that are open, and nothing else. Those of a loop that
/// have the same local address and settings own one together, so it does not depend on a user's
/// listener.
class join_listener final : public std::enable_shared_from_this<join_listener>,
                            public list_hook<join_listener> {
 public:
  join_listener(loop_core& loop, link_settings settings) noexcept;
  ~join_listener();

  const link_settings& settings() const noexcept { return settings_; }
  /// They stay where they are, also when they have failed. The first is that of the first path.
  const std::list<join_endpoint>& endpoints() const noexcept { return endpoints_; }
  /// Listens on the other cards too, and on those that have come since it last looked.
  void listen_on_all() noexcept;
  /// Null if TCP cannot listen there.
  const join_endpoint* listen_on_tcp(const ip_address& local) noexcept;

 private:
  friend class join_ticket;
  friend join_endpoint;
  struct registry;
  struct attempt;

  /// With credentials: a key that opens links, and the one token that may be presented on those.
  struct keyed_token {
    path_key key;
    join_token token;
  };

  static result<std::shared_ptr<join_listener>> find_or_start(loop_core& loop,
                                                              const link_description& first,
                                                              const link_settings& settings);

  join_endpoint& add_endpoint(url_scheme scheme, card_address place);
  result<void> start(join_endpoint& each);
  bool start_on(card_address place);
  void look_again() noexcept;
  void admit(const join_endpoint& here, std::unique_ptr<arrival> client) noexcept;
  void on_broken(error cause) noexcept;
  void tell_of_change() noexcept;
  join_target* find(const join_token& token) const noexcept;
  void conclude(attempt& heard) noexcept;

  loop_core& loop_;
  link_settings settings_;
  /// Null while a connection is in its handshake.
  std::map<join_token, join_target*> targets_;
  std::map<path_key::name, keyed_token> keys_;
  /// The targets in the order of their coming, which unlike that of tokens repeats in a simulation.
  list<join_target> in_order_;
  error last_failure_ = errc::no_device;
  operation_node tell_later_;
  std::optional<time_point> looked_at_;
  /// Runs while an endpoint has failed.
  timer look_timer_;
  std::list<join_endpoint> endpoints_;
  std::list<attempt> attempts_;
};

/// A connection's token, and its share of the listener that takes it.
class join_ticket {
 public:
  static result<join_ticket> issue(loop_core& loop, const link_description& first,
                                   const link_settings& settings);

  join_ticket(join_ticket&&) noexcept = default;
  ~join_ticket();

  const join_token& token() const noexcept { return token_; }
  join_listener& listener() const noexcept { return *listener_; }
  /// From now on it takes the token only on a link that has been opened with `key`.
  void demand(const path_key& key);
  void lead_to(join_target& target) const noexcept {
    listener_->targets_.find(token_)->second = &target;
    listener_->in_order_.push_back(target);
  }

 private:
  join_ticket() = default;

  std::shared_ptr<join_listener> listener_;
  join_token token_{};
  std::optional<path_key::name> key_name_;
};

/// The address in one of a link's URLs.
result<ip_address> address_in(const std::string& url_text);

}  // namespace rdmio::detail
