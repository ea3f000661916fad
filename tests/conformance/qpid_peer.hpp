#pragma once

#include <rdmio/verbs.hpp>

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

namespace rdmio::test {

/// One end of Apache Qpid's RDMA wire, written from docs/qpid.md on `rdmio::verbs` alone, so that
/// it shares no code with `qpid://`. It fails the test if the other end breaks a rule.
class qpid_peer {
 public:
  struct terms {
    unsigned version = 1;
    std::uint32_t size = 200;
    std::uint16_t credit = 64;
  };

  static std::string private_data_for(const terms& asked);

  /// For one client. Returns the port.
  std::uint16_t listen(const sockaddr* address, const terms& limits);
  /// `private_data` is that of `asked`, unless a case wants other bytes.
  void connect(const sockaddr* server, const terms& asked, std::string private_data);
  /// Does all that can be done now.
  void poll();

  void post_receives();
  /// A SEND that keeps to no rule.
  void send_raw(const std::string& bytes, std::optional<std::uint32_t> immediate = std::nullopt);
  void disconnect() const { id_.disconnect().value(); }
  bool all_sent() const { return outgoing.empty() && sends_done_ == sends_posted_; }

  /// Whether a client posts its receives before it connects, or leaves that to the case.
  bool posts_early = true;
  bool echoes = false;
  /// Whether it takes what arrives, and so returns credit.
  bool reads = true;
  std::deque<std::string> outgoing;
  std::vector<std::string> received;
  /// The first 8 bytes of the other end's.
  std::string private_data;
  std::size_t credit_only_sends_received = 0;
  bool established = false;
  bool rejected = false;
  bool disconnected = false;

 private:
  static constexpr std::uint32_t receives = 64;
  static constexpr std::uint32_t send_slots = 64;

  void on_event(verbs::cm_event& event);
  void on_request(verbs::cm_event& request);
  void make_queue_pair();
  ibv_sge slot(std::uint64_t number) const;
  void on_receive(const ibv_wc& done);
  void send_with_credit(const std::string& payload);

  terms terms_;
  std::string request_data_;
  std::uint32_t credit_ = 0;
  std::uint32_t others_credit_ = 0;
  std::uint32_t owed_ = 0;
  std::uint64_t sends_posted_ = 0;
  std::uint64_t sends_done_ = 0;
  std::deque<ibv_wc> unread_;

  std::vector<std::byte> memory_;
  verbs::cm_channel channel_ = verbs::cm_channel::create().value();
  verbs::cm_id listener_;
  verbs::cm_id id_;
  verbs::completion_queue completions_;
  verbs::memory_region region_;
  verbs::queue_pair pair_;
};

}  // namespace rdmio::test
