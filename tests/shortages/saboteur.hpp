#pragma once

#include <cstdint>
#include <string_view>

namespace rdmio::test {

/// While it exists, it fails the allocations or the system calls that this thread makes outside the
/// simulator. Linking it replaces operator new.
class saboteur {
 public:
  enum class target { allocations, system_calls };

  /// Lets `spared` pass, fails `failures`, and lets the rest pass.
  saboteur(target kind, std::uint64_t spared, std::uint64_t failures) noexcept;
  saboteur(const saboteur&) = delete;
  ~saboteur();

  /// What it has failed first, if anything.
  std::string_view victim() const noexcept { return victim_; }

  /// Counts one, and says whether it is to fail.
  static bool strikes(target kind, std::string_view name) noexcept;
  /// The blocks from operator new that have not been given back.
  static std::int64_t live_blocks() noexcept;

 private:
  target kind_;
  std::uint64_t spared_;
  std::uint64_t failures_;
  std::string_view victim_;
};

}  // namespace rdmio::test
