#pragma once

#include <rdmio/rpc/payload.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace rdmio::detail {
class served_call;
}  // namespace rdmio::detail

namespace rdmio::rpc {

/// What a handler answers with. The caller gets all of its parts as one payload.
class reply {
 public:
  reply() = default;

  /// Keeps a `shared_buffer`, and a `buffer`, `payload`, string or vector of bytes that is moved
  /// in. A `memory_view` keeps its buffer, message or pin alive. Copies any other text or bytes.
  template <detail::payload Body>
  reply(Body&& body) : body_(hold(std::forward<Body>(body))) {}

  /// A head of up to 1,000 bytes leaves a large body
  /// on the zero-copy path.
  template <detail::payload Body>
  reply(std::string head, Body&& body)
      : head_(std::move(head)), body_(hold(std::forward<Body>(body))) {}

  /// Adds a part, which is kept or copied as a body is.
  template <detail::payload Part>
  void append(Part&& part) {
    tail().parts.push_back(hold(std::forward<Part>(part)));
  }

  /// Adds borrowed bytes, or a list of such, without a copy. The reply keeps `guard`, such as a
  /// lock or a `shared_ptr`, until nothing reads them any more, and then destroys it on the loop's
  /// thread.
  template <class Guard>
  void append(memory_view part, Guard&& guard) {
    append(std::span(&part, 1), std::forward<Guard>(guard));
  }
  template <detail::view_list Parts, class Guard>
  void append(Parts&& parts, Guard&& guard) {
    tail().guards.emplace_back([kept = std::forward<Guard>(guard)] {});
    for (auto&& part : parts) tail_->parts.emplace_back(detail::held_view(memory_view(part)));
  }

 private:
  friend detail::served_call;

  using body_type = std::variant<detail::held_view, payload, buffer, shared_buffer, std::string,
                                 std::vector<std::byte>>;

  /// Apart, so that a plain reply is cheap to move.
  struct appended {
    [[gnu::cold]] ~appended() = default;

    std::vector<std::move_only_function<void()>> guards;
    std::vector<body_type> parts;
  };

  appended& tail() { return tail_ ? *tail_ : *(tail_ = std::make_unique<appended>()); }

  template <class Body>
  static body_type hold(Body&& body) {
    using bare = std::remove_cvref_t<Body>;
    static_assert(!std::same_as<bare, memory>, "reply with its view()");
    if constexpr (std::same_as<bare, shared_buffer> || std::same_as<Body, buffer> ||
                  std::same_as<Body, payload> || std::same_as<Body, std::string> ||
                  std::same_as<Body, std::vector<std::byte>>) {
      return body_type(std::in_place_type<bare>, std::forward<Body>(body));
    } else {
      if constexpr (std::same_as<bare, memory_view>) {
        if (detail::part_of(body).holder != nullptr) return detail::held_view(body);
      }
      const auto bytes = detail::view_of(body);
      return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    }
  }

  std::string head_;
  body_type body_;
  std::unique_ptr<appended> tail_;
};

}  // namespace rdmio::rpc
