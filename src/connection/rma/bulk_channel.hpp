#pragma once

#include <optional>

#include "base/fixed_queue.hpp"
#include "connection/rma/transfer_job.hpp"
#include "transport/bulk_path.hpp"

namespace rdmio::detail {

/// Moves large transfers without a copy where the peer can be given no key, on a queue pair of
/// their own. The end that gets the bytes posts a receive straight over their destination, and asks
/// for them with a `pull` frame. The other end SENDs them, in the order of those frames.
///
/// The queue pair is opened on first need, and goes with the connection's path. Whatever goes wrong
/// on it replaces that path, which fences it and has the jobs repeated as frames.
///
/// bulk_channel.cpp opens and ends it, and bulk_transfers.cpp moves the bytes.
class bulk_channel final : private link_events, private bulk_events {
 public:
  /// A peer that runs serves what is in flight in less, and a stopped one never does.
  static constexpr duration wait_for_peer = std::chrono::milliseconds(100);

  bulk_channel(connection_context& owner, one_sided& parts) noexcept
      : context_(owner), parts_(parts) {}
  virtual ~bulk_channel() = default;

  /// Whether it is open, or false while that is worth waiting for. Then the connection is pumped.
  result<bool> open() noexcept;
  /// Once it is open: whether its pieces can land on a GPU.
  bool can_pad() const noexcept { return path().can_pad(); }
  /// The outcome of the client's dial.
  void on_dialled(result<link_ptr> opened) noexcept;
  /// The server takes the client's link and answers its `join`, unless it is using one.
  void on_joined(link_ptr opened, byte_view answer) noexcept;

  /// Issues what it can. True if that was all of it.
  bool issue(transfer_job& job) noexcept;
  /// For the frame types from `bulk` to `landed`, if they were written for this path.
  result<void> on_frame(frame_header header, byte_view payload) noexcept;
  /// Writes the frames that have waited for room.
  void pump() noexcept;

  /// After this nothing touches a job's bytes or exposed ones.
  void cut() noexcept;
  /// After that: it may be opened again, on the next path.
  void on_path_lost() noexcept;

 private:
  /// `refused` also stands for an opening that takes too long. A `broken` one is of no more use on
  /// this path.
  enum class stage { closed, opening, refused, open, broken };

  /// One SEND or receive. Either `job` or `exposed` is set, and says whose bytes these are.
  struct piece {
    bulk_piece bytes;
    transfer_job* job = nullptr;
    exposure* exposed = nullptr;
    registration_ptr registration = nullptr;
    gpu* device = nullptr;
  };

  struct queues {
    explicit queues(std::size_t depth) : receives(depth), sends(2 * depth), pushes(depth) {}

    fixed_queue<piece> receives;
    /// So many at the end of `receives` are for pushes, and their `pull` waits for room.
    std::size_t unasked = 0;
    fixed_queue<piece> sends;
    /// So many at the start of `sends` are with the card.
    std::size_t sends_posted = 0;
    /// Of our writes, until they have landed; and how many of those the peer has pulled.
    fixed_queue<piece> pushes;
    std::size_t pushes_pulled = 0;

    std::size_t own_pieces = 0;
    std::size_t own_bytes = 0;
    std::size_t peer_pushes = 0;
    /// Pushes that have landed here and that the peer has yet to be told of.
    std::uint64_t unreported = 0;
  };

  bool may_join() const noexcept { return stage_ != stage::open && stage_ != stage::broken; }
  result<void> attach(link_ptr opened) noexcept;
  void become_open() noexcept;
  void refuse(const error& cause) noexcept;
  void time_out() noexcept;
  void forget_refusal() noexcept;
  void tell(bulk_word word) noexcept;
  result<void> on_word(std::uint64_t word) noexcept;
  void drop_link() noexcept;
  void replace_path(const error& cause) noexcept;
  void stop_path() noexcept;

  bulk_path& path() const noexcept { return *link_->bulk(); }
  /// Each end keeps half of its receives for the other's pushes.
  std::size_t most_pieces() const noexcept { return path().depth() / 2; }
  bool write_request(frame_type type, std::uint8_t flags, const served_request& asked) noexcept;
  result<void> on_request(frame_header header, const served_request& asked) noexcept;
  result<piece> find_exposed(frame_header header, const served_request& asked) const noexcept;
  result<void> on_landed(std::uint64_t count) noexcept;
  void post_sends() noexcept;
  void count(const piece& moved) noexcept;
  static void finish(piece done) noexcept;
  void finish_own(piece done) noexcept;
  void on_sent() noexcept override;
  void on_received(std::uint32_t size) noexcept override;

  std::size_t on_input(byte_view bytes, block* /*holder*/) noexcept override {
    return bytes.size();
  }
  void on_room() noexcept override {}
  void on_lost(error cause) noexcept override;

  connection_context& context_;
  one_sided& parts_;
  stage stage_ = stage::closed;
  /// Why it is `refused` or `broken`.
  std::optional<error> cause_;
  /// After a refusal, transfers do not wait for the next try.
  bool has_been_refused_ = false;
  std::optional<bulk_word> untold_;
  timer timer_;
  /// It may have been cut from inside its own event, so it stays until the next takes its place.
  link_ptr link_;
  /// Null unless `link_` works.
  std::unique_ptr<queues> queues_;
};

}  // namespace rdmio::detail
