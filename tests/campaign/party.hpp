#pragma once

#include <rdmio/stream.hpp>

#include "campaign/chance.hpp"
#include "campaign/delivery.hpp"
#include "campaign/offer.hpp"
#include "campaign/stage.hpp"

namespace rdmio::campaign {

/// What all parties of a run share.
struct circumstances {
  /// Whether anything has happened that may fail a connection.
  bool faulted() const { return struck || !scene.fabric().failed_call().empty(); }

  /// A cancelled transfer or a window that is cut can cost one too.
  bool has_lost_paths() const {
    return pairs_have_failed || scene.fabric().calls("rdma_resolve_addr") > dials;
  }
  /// Whether a path that has been lost may not be replaced.
  bool may_stay_pathless() const { return faulted() || (has_lost_paths() && memory_is_short); }

  stage& scene;
  chance& random;
  std::size_t largest_size = 0;
  /// One action in this many ends its connection, or tries to.
  std::size_t ending_odds = 1;
  /// How many more actions callbacks may take.
  std::size_t follow_ups = 0;
  std::size_t dials = 0;
  bool struck = false;
  bool pairs_have_failed = false;
  /// Whether a connection may be without a path just now.
  bool replacing_path = false;
  /// A fault has hit that tells the peer nothing.
  bool silenced = false;
  /// Whether parties use buffers, pins and windows.
  bool uses_memory = false;
  bool uses_independence = false;
  /// Whether a registration may be refused for want of locked memory.
  bool memory_is_short = false;
  /// An upper bound on what the parties' own memory can have locked.
  std::size_t lockable_bytes = 0;
};

/// One end of a connection: it does random things, and judges how each of them ends.
///
/// party.cpp has what it does, and party_checks.cpp what it expects. party_windows.cpp has both
/// for one-sided operations.
class party {
 public:
  party(circumstances& shared, std::string name, const connection_options& options, bool as_stream,
        party& peer);

  void attach(connection opened, loop& home);
  const std::string& device() const { return device_; }
  bool attached() const { return attached_; }
  bool aborted() const { return aborted_; }
  /// The connection may have been given up on this end's behalf before it was attached.
  void forfeit() { aborted_ = true; }

  void act();
  /// Receives from now on whatever comes, and asks for a confirmation.
  void drain();
  void close();
  void destroy();
  /// Destroys the operations that no loop owns.
  void destroy_frames();
  /// Whether its peer's card may be using a key that this end has taken back.
  bool may_be_trespassed() const;

  /// It must have ended within `span` from now.
  void doom(duration span);
  /// The news of its peer's end may have been lost, which leaves it to `peer_timeout`.
  void reprieve();
  duration peer_timeout() const { return options_.peer_timeout; }
  /// Whether anything is pending but receives and the wait for the end.
  bool busy() const { return pending_ > pending_receives_ + (ended_ || !attached_ ? 0 : 1); }
  bool finished() const { return pending_ == 0; }

  void check_while_quiet();
  /// Judges what this end sent, and lets go of the messages and the memory that the peer has kept.
  void check_afterwards();

 private:
  struct callback;
  template <class Operation>
  class framed;

  record& begin(job what);
  template <class Operation>
  void launch(record& entry, Operation work, bool plain = false);
  std::size_t pick_size();
  user_memory::kind pick_memory(std::size_t size);
  record& begin_send(std::size_t size);
  void send(std::size_t size);
  void send_registered(record& entry);
  void write(record& entry);
  void try_send(record& entry);
  void receive(bool plain);
  void control(job what, bool plain = false);
  void cancel_one();
  void destroy_operation(record& entry);
  void end_somehow();
  void note_abort();
  void complete(record& entry, const error* failure);
  void follow_up(const record& entry);
  connection& link() { return carrier_.underlying(); }

  void act_on_windows();
  void expose();
  void take_back(offer& mine);
  record& begin_transfer(job what, offer& target, rights needed);
  void pick_ranges(record& entry);
  void read_from(offer& target);
  void write_to(offer& target);
  void add_to(offer& target);
  /// Whether it has cut a window without waiting for the peer.
  bool hasty() const;
  void judge_window_work(record& entry);
  void check_windows_on(std::string_view received);
  void retire_windows();

  void judge(record& entry, const error* failure);
  void judge_failure(record& entry, const error& failure);
  bool explains(const record& entry, const error& failure) const;
  bool follows_withdrawn_write(const record& send) const;
  void check_progress();
  amount held() const;
  void fail(const std::string& what) const { shared_.scene.fail(name_ + ": " + what); }
  void expect(const finding& wrong) const {
    if (wrong) fail(*wrong);
  }

  circumstances& shared_;
  chance& random_;
  std::string name_;
  connection_options options_;
  bool as_stream_;
  party& peer_;
  /// Whether it always has a receive pending.
  bool eager_;
  loop* home_ = nullptr;
  std::deque<offer> offers_;
  history history_;
  stream carrier_;
  std::string device_;
  std::size_t max_message_size_ = 0;

  std::size_t pending_ = 0;
  std::size_t pending_receives_ = 0;
  amount sent_;
  amount received_;
  amount last_held_;
  std::size_t largest_send_ = 0;
  std::size_t largest_read_ = 0;
  duration must_end_by_ = duration::max();
  duration close_deadline_ = duration::max();

  bool starting_ = false;
  bool attached_ = false;
  bool shut_down_ = false;
  bool closing_ = false;
  /// It ended the connection without a goodbye.
  bool aborted_ = false;
  /// It has given up its unread messages.
  bool discarded_ = false;
  bool destroyed_ = false;
  bool ended_ = false;
  bool cut_hastily_ = false;
  /// A send has failed that may have left all the same.
  bool count_is_unsure_ = false;
};

}  // namespace rdmio::campaign
