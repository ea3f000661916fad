#pragma once

#include "base/descriptor.hpp"
#include "memory/unpinnable.hpp"
#include "transport/direct_path.hpp"

namespace rdmio::detail {

/// The owner's end of a `mapped_window`.
///
/// Nothing can take a mapping from another process. So access is cut by leaving the file to the
/// peer: a private mapping of it replaces the owner's, and each page is copied. That is atomic for
/// the owner's other threads, whose stores reach either the file before the copy, or the copy.
class shared_window final : public exposure {
 public:
  /// Null if it cannot.
  static std::unique_ptr<shared_window> create(std::uint64_t id, std::size_t size,
                                               pages& into) noexcept;

  shared_window(descriptor made, std::span<std::byte> shared, pages replacement) noexcept
      : file(std::move(made)),
        shared_(shared),
        replacement_(std::move(replacement)),
        no_card_(shared) {}
  ~shared_window() override;

  void discard() noexcept override { replacement_ = {}; }

  /// Until it has been passed.
  descriptor file;

 private:
  std::span<std::byte> shared_;
  /// Mapped beforehand, so that cutting cannot be refused.
  pages replacement_;
  unpinnable no_card_;
};

}  // namespace rdmio::detail
