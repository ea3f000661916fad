#pragma once

#include <rdmio/detail/operation_list.hpp>

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace rdmio {
namespace detail {

/// Starts and counts the operations that `Derived::for_each` visits.
template <class Derived>
class all_of : public awaitable<Derived> {
 public:
  scheduler* home() const noexcept {
    scheduler* found = nullptr;
    Derived::for_each(static_cast<const Derived&>(*this), [&](const auto& part) {
      if (found == nullptr) found = part.home();
    });
    return found;
  }

  bool start(const start_context& context) {
    Derived::for_each(static_cast<Derived&>(*this), [&](auto& part) {
      if (part.start(context)) return;
      part.next = continuation::to<&all_of::one_finished>(this);
      ++unfinished_;
    });
    return unfinished_ == 0;
  }

  void cancel(errc why) noexcept {
    Derived::for_each(static_cast<Derived&>(*this), [why](auto& part) { part.cancel(why); });
  }

 private:
  void one_finished() {
    if (--unfinished_ == 0) this->next();
  }

  std::size_t unfinished_ = 0;
};

template <class... Operations>
class [[nodiscard]] all_of_tuple : public all_of<all_of_tuple<Operations...>> {
 public:
  using result_type = std::tuple<value_of<Operations>...>;

  explicit all_of_tuple(Operations&&... parts) : parts_(std::move(parts)...) {}

  template <class Self, class Visit>
  static void for_each(Self& self, Visit visit) {
    std::apply([&](auto&... part) { (visit(part), ...); }, self.parts_);
  }

  result_type finish() {
    return std::apply([](auto&... part) { return result_type{finish_as_value(part)...}; }, parts_);
  }

 private:
  std::tuple<Operations...> parts_;
};

template <class Operation>
class [[nodiscard]] all_of_vector : public all_of<all_of_vector<Operation>> {
  using part_result = typename Operation::result_type;

 public:
  using result_type =
      std::conditional_t<std::is_void_v<part_result>, void, std::vector<part_result>>;

  explicit all_of_vector(std::vector<Operation> parts) : parts_(std::move(parts)) {}

  template <class Self, class Visit>
  static void for_each(Self& self, Visit visit) {
    for (auto& part : self.parts_) visit(part);
  }

  result_type finish() {
    if constexpr (std::is_void_v<part_result>) {
      for (auto& part : parts_) part.finish();
    } else {
      result_type results;
      results.reserve(parts_.size());
      for (auto& part : parts_) results.push_back(part.finish());
      return results;
    }
  }

 private:
  std::vector<Operation> parts_;
};

}  // namespace detail

/// Starts the operations from left to right and waits for all of them, even if one fails.
/// Yields a tuple of their results, with `std::monostate` for `void`. If tasks threw, it rethrows
/// the exception of the leftmost.
template <operation... Operations>
auto when_all(Operations... operations) {
  return detail::all_of_tuple<Operations...>(std::move(operations)...);
}

/// The same for a container that is moved in, or a view that makes operations. Yields a vector of
/// the results, or nothing for `task<>`.
template <detail::operation_range Range>
auto when_all(Range&& operations) {
  using part = std::ranges::range_value_t<Range>;
  return detail::all_of_vector<part>(detail::collect<part>(std::forward<Range>(operations)));
}

}  // namespace rdmio
