#pragma once

#include <rdmio/transfer.hpp>

#include <map>

#include "connection/gpu/gpu_staging.hpp"
#include "memory/gpu/gpu_gate.hpp"

namespace rdmio::detail {

class rendezvous_sender;
struct request;

/// For the sends that have parts on a GPU, from their start until they have left or been offered.
class gpu_sends {
 public:
  gpu_sends(gpu_staging& home, const rendezvous_sender& offers) noexcept
      : home_(home), offers_(offers) {}

  result<void> add(request& send) noexcept;
  /// Also for one that it does not know.
  void forget(const request& send) noexcept;
  void forget_all() noexcept;

  /// Whether the work that it waits for has ended.
  bool may_start(const request& send) noexcept;
  /// Whether its bytes are being copied out, so that it cannot be offered any more.
  bool is_staged(const request& send) const noexcept { return at(send).source != nullptr; }
  /// The bytes of its parts on the GPU, one after another. Null if the connection is about to fail.
  staged_source* source_of(const request& send) noexcept;
  void rewind(const request& send) noexcept { at(send).source.reset(); }

  /// Has those read ahead that may start and will be copied. Returns one whose wait has failed.
  std::pair<request*, error> review() noexcept;

 private:
  struct entry : list_hook<entry> {
    request* send = nullptr;
    gpu_gate gate;
    std::unique_ptr<staged_source> source;
  };

  entry& at(const request& send) const noexcept { return *entries_.find(&send)->second; }

  gpu_staging& home_;
  const rendezvous_sender& offers_;
  std::map<const request*, std::unique_ptr<entry>> entries_;
  /// Those that have no source, oldest first.
  list<entry> unstaged_;
};

/// Copies all of a send's parts, wherever they lie. It blocks for those on a GPU.
result<void> copy_parts(loop_core& loop, std::byte* to, const request& send) noexcept;
/// The same for one part, which may lie in `runs`.
result<void> copy_part(loop_core& loop, std::byte* to, byte_view bytes, const region* home,
                       std::span<const transfer> runs = {}) noexcept;

}  // namespace rdmio::detail
