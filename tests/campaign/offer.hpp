#pragma once

#include <rdmio/window.hpp>

#include <set>
#include <vector>

#include "campaign/delivery.hpp"

namespace rdmio::campaign {

/// A window, and what its bytes may hold after all that the peer has started.
///
/// Its first word is for atomics, which only ever add 1. Reads and writes use the rest. The checks
/// return what is wrong, if anything.
class offer {
 public:
  static constexpr std::size_t guard_size = 64;
  static constexpr std::size_t word_size = 8;

  /// `initial` has a guard at each end.
  offer(std::string_view initial, rights granted, user_memory::kind kind, loop& home);

  memory_view view() { return memory_.view().view(guard_size, size()); }
  std::size_t size() const { return initial_.size() - 2 * guard_size; }
  bool grants(rights wanted) const { return (allowed & wanted) == wanted; }

  void add_write(const record& write) { writes_.push_back(&write); }
  /// Returns what a `compare_swap` can hope to find.
  std::uint64_t add_atomic();

  /// The peer's operation with this number has taken effect, so its earlier writes must have.
  finding check_written(std::size_t number);
  finding check_read(const record& read) const;
  finding check_atomic(std::uint64_t found, bool added);
  /// No peer can reach it any more. Poisons it, so that a later read shows as a write would.
  finding retire(bool let_go);
  bool retired() const { return !last_.empty(); }
  finding check_untouched() const;

  rights allowed;
  window handle;
  /// Set once `expose` has succeeded, when the owner had started `announced_at` operations.
  std::optional<remote_window> name;
  std::size_t announced_at = 0;
  /// Whether the peer's library must have heard of it.
  bool known = false;
  /// Whether the owner has begun to take it back.
  bool ending = false;

 private:
  std::string_view contents() const { return retired() ? last_ : memory_.text(); }
  bool is_possible(std::string_view seen, std::size_t offset, std::size_t number) const;
  static std::uint64_t word_of(std::string_view all);

  std::string_view initial_;
  user_memory memory_;
  /// What it held when it was retired.
  std::string last_;
  std::vector<const record*> writes_;
  std::size_t settled_number_ = 0;
  std::uint64_t atomics_started_ = 0;
  /// The values that an atomic has replaced.
  std::set<std::uint64_t> replaced_;
};

}  // namespace rdmio::campaign
