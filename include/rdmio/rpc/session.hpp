#pragma once

#include <rdmio/connection.hpp>

#include <forward_list>
#include <memory>
#include <typeinfo>
#include <utility>

namespace rdmio::detail {
class rpc_session;
}  // namespace rdmio::detail

namespace rdmio::rpc {

/// One client's connection at a server. It lasts until the client has gone, its handlers have
/// ended and `on_disconnect` has run.
class session {
 public:
  session(const session&) = delete;
  session& operator=(const session&) = delete;

  /// For its addresses, greeting, buffers and one-sided operations. Do not send or receive on it.
  connection& peer() noexcept { return peer_; }

  /// This client's one `T`, for such things as its windows and locks. The first call makes it from
  /// the arguments, and later ones ignore theirs.
  template <class T, class... Arguments>
  T& state(Arguments&&... arguments) {
    if (T* const known = find<T>()) return *known;
    auto made = std::make_shared<T>(std::forward<Arguments>(arguments)...);
    states_.emplace_front(&typeid(T), made);
    return *made;
  }

  /// Null if it has not been made.
  template <class T>
  T* find() noexcept {
    for (const auto& [type, value] : states_) {
      if (*type == typeid(T)) return static_cast<T*>(value.get());
    }
    return nullptr;
  }

 private:
  friend detail::rpc_session;
  explicit session(connection peer) noexcept : peer_(std::move(peer)) {}
  ~session() = default;

  connection peer_;
  /// The newest is first, and goes first. They are shared only to erase their types.
  std::forward_list<std::pair<const std::type_info*, std::shared_ptr<void>>> states_;
};

}  // namespace rdmio::rpc
