#pragma once

#include <rdmio/clock.hpp>

#include <cstdint>
#include <initializer_list>

namespace rdmio::campaign {

/// SplitMix64. The standard distributions would give other runs with another standard library.
///
/// Draw at most once among the arguments of a call: compilers evaluate them in different orders.
class chance {
 public:
  explicit chance(std::uint64_t seed) : state_(seed * 0xd1342543de82ef95) {}

  std::uint64_t next() {
    std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }

  std::size_t below(std::size_t limit) { return next() % limit; }
  bool one_in(std::size_t cases) { return below(cases) == 0; }
  duration up_to(duration limit) { return duration(below(limit.count() + 1)); }

  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::uint64_t state_;
};

}  // namespace rdmio::campaign
