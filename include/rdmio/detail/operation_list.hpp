#pragma once

#include <rdmio/operation.hpp>

#include <cstddef>
#include <ranges>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace rdmio {

/// The result of one operation of a range, and that operation's place in it.
template <class Result>
struct indexed {
  std::size_t index;
  Result result;
};

namespace detail {

template <class Operation>
auto finish_as_value(Operation& finished) {
  if constexpr (std::is_void_v<typename Operation::result_type>) {
    finished.finish();
    return std::monostate{};
  } else {
    return finished.finish();
  }
}

template <class Operation>
using value_of = decltype(finish_as_value(std::declval<Operation&>()));

/// A container of operations that is moved in, or a view that makes them.
template <class Range>
concept operation_range =
    std::ranges::input_range<Range> && operation<std::ranges::range_value_t<Range>> &&
    (!std::is_lvalue_reference_v<Range> ||
     !std::is_lvalue_reference_v<std::ranges::range_reference_t<Range>>);

template <class Item, operation_range Range>
std::vector<Item> collect(Range&& operations) {
  if constexpr (std::same_as<Range, std::vector<Item>>) {
    return std::forward<Range>(operations);
  } else {
    std::vector<Item> all;
    if constexpr (std::ranges::sized_range<Range>) all.reserve(std::ranges::size(operations));
    for (auto each = std::ranges::begin(operations); each != std::ranges::end(operations); ++each)
      all.emplace_back(std::ranges::iter_move(each));
    return all;
  }
}

}  // namespace detail
}  // namespace rdmio
