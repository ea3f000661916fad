#pragma once

#include <rdmio/listener.hpp>

#include "engine/peer_handle.hpp"

namespace rdmio::detail {

/// An engine's listener, with a part for each address on each of its loops. Any thread may use it.
class engine_acceptor : public std::enable_shared_from_this<engine_acceptor> {
 public:
  static result<engine_listener> open(const std::shared_ptr<engine_core>& engine,
                                      std::string_view url, listen_options options);

  engine_acceptor(std::shared_ptr<engine_core> engine, duration hello_timeout)
      : engine_(std::move(engine)), hello_timeout_(hello_timeout) {}

  const std::string& address() const noexcept { return address_; }
  engine_operation<engine_peer> accept();
  void close();

 private:
  struct listener_part;

  result<void> listen_on_all(const std::vector<std::string>& urls, const listen_options& options);
  /// Joins the listener of `share`, or else makes that.
  result<void> add_part(engine_thread& thread, std::optional<listener_share>& share,
                        std::string_view url, const listen_options& options);
  static task<> take_clients(std::shared_ptr<engine_acceptor> self, engine_thread& thread,
                             std::shared_ptr<listener_part> part);
  static task<> serve(std::shared_ptr<engine_acceptor> self, engine_thread& thread,
                      connection client);
  void forget_old_peers(const engine_thread& thread);

  const std::shared_ptr<engine_core> engine_;
  const duration hello_timeout_;
  std::string address_;
  /// Each is owned by its task, and so is destroyed on its thread.
  std::vector<std::pair<engine_thread*, std::weak_ptr<listener_part>>> parts_;
  const std::shared_ptr<engine_mailbox<engine_peer>> unaccepted_ =
      std::make_shared<engine_mailbox<engine_peer>>();
};

}  // namespace rdmio::detail
