#pragma once

#include "base/shared_bytes_mark.hpp"
#include "transport/bulk_path.hpp"
#include "transport/rdma/offering_link.hpp"

namespace rdmio::detail {

/// See `bulk_path`. It sends no probes, since the connection's path finds a dead peer.
class bulk_link final : public offering_link, private bulk_path {
 public:
  bulk_link(device_context& home, const link_settings& settings, link_events& events)
      : offering_link(home, settings, events) {}
  ~bulk_link() override { release_hardware(); }

  result<void> prepare(control_channel& line, const link_settings& settings) override;
  void start(const rdma_offer& peer, bool connected) override;
  bulk_path* bulk() noexcept override { return this; }
  void on_completion(work_id id, const ibv_wc& done) noexcept override;

 private:
  struct hardware : pair_parts {
    using pair_parts::pair_parts;
    ~hardware() { pair = {}; }

    /// For the set-up frames. Their last bytes are the padding.
    block_ptr outgoing;
    block_ptr incoming;
  };

  std::uint32_t depth() const noexcept override { return depth_; }
  std::uint32_t largest_piece() const noexcept override { return largest_piece_; }
  bool can_pad() const noexcept override { return can_pad_; }
  void report_to(bulk_events& events) noexcept override { bulk_events_ = &events; }
  bool post_receive(const bulk_piece& into) noexcept override;
  void post_send(const bulk_piece& from) noexcept override;
  void cut() noexcept override;

  result<void> expect_frame() noexcept;
  void nudge() noexcept;
  void nudge_again() noexcept;
  bool make_room(std::size_t wanted) noexcept override;
  void transmit() noexcept override;
  void disconnect() noexcept override { linger(duration::zero()); }
  void forget_hardware() noexcept override { hardware_ = nullptr; }
  std::uint64_t id_for(work_kind kind, bool is_set_up) const noexcept {
    return work_id{cq_slot_, kind, is_set_up ? 0 : shared_bytes_mark}.encode();
  }

  /// `parts()`, with their whole type.
  hardware* hardware_ = nullptr;
  bulk_events* bulk_events_ = nullptr;
  std::uint32_t depth_ = 0;
  std::uint32_t largest_piece_ = 0;
  bool can_pad_ = false;
  verbs::remote_address probe_target_;
  /// Set-up frames go by turns, so that one buffer serves for each direction.
  bool awaits_answer_ = false;
  bool is_sending_ = false;
  bool expects_frame_ = false;
  bool has_heard_ = false;
};

}  // namespace rdmio::detail
