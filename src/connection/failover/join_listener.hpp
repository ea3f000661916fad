#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>

#include "path/schemes.hpp"
#include "wire/handshake_codec.hpp"

namespace rdmio::detail {

class handshake;

class join_target : public list_hook<join_target> {
 public:
  /// The peer has presented the right token on the link of `talk`, which the target may take.
  virtual void on_join(handshake& talk, const join_record& said) noexcept = 0;
  /// The peer can open no more paths. The target may give up its ticket.
  virtual void on_listener_lost(const error& cause) noexcept = 0;

 protected:
  ~join_target() = default;
};

/// Takes new paths for connections that are open, and nothing else. Those of a loop that have the
/// same local address and settings own one together, so it does not depend on a user's listener.
class join_listener final : public std::enable_shared_from_this<join_listener>,
                            public list_hook<join_listener>,
                            private acceptor_events {
 public:
  join_listener(loop_core& loop, url_scheme scheme, const ip_address& local,
                link_settings settings) noexcept;
  virtual ~join_listener();

  bool broken() const noexcept { return failure_.has_value(); }
  const ip_address& local() const noexcept { return local_; }
  std::uint16_t port() const noexcept { return port_; }
  url_scheme scheme() const noexcept { return scheme_; }
  const link_settings& settings() const noexcept { return settings_; }

 private:
  friend class join_ticket;
  struct registry;
  struct attempt;

  static result<std::shared_ptr<join_listener>> find_or_start(loop_core& loop, url_scheme scheme,
                                                              const ip_address& local,
                                                              const link_settings& settings);

  void on_arrival(std::unique_ptr<arrival> client) noexcept override;
  void on_exhausted() noexcept override {}
  void on_broken(error cause) noexcept override;
  void tell_of_failure() noexcept;
  void conclude(attempt& heard) noexcept;

  loop_core& loop_;
  url_scheme scheme_;
  ip_address local_;
  link_settings settings_;
  std::uint16_t port_ = 0;
  /// Null while a connection is in its handshake.
  std::map<join_token, join_target*> targets_;
  /// The same in the order of their coming, which unlike that of tokens repeats in a simulation.
  list<join_target> in_order_;
  std::optional<error> failure_;
  operation_node tell_later_;
  std::list<attempt> attempts_;
  std::unique_ptr<acceptor> acceptor_;
};

/// A connection's token, and its share of the listener that takes it.
class join_ticket {
 public:
  static result<join_ticket> issue(loop_core& loop, const link_description& first,
                                   const link_settings& settings);

  join_ticket(join_ticket&&) noexcept = default;
  ~join_ticket();

  const join_token& token() const noexcept { return token_; }
  const join_listener& listener() const noexcept { return *listener_; }
  void lead_to(join_target& target) const noexcept {
    listener_->targets_.find(token_)->second = &target;
    listener_->in_order_.push_back(target);
  }

 private:
  join_ticket() = default;

  std::shared_ptr<join_listener> listener_;
  join_token token_{};
};

/// The address in one of a link's URLs.
result<ip_address> address_in(const std::string& url_text);

}  // namespace rdmio::detail
