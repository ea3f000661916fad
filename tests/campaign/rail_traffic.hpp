#pragma once

#include <rdmio/connection.hpp>

#include <algorithm>
#include <deque>
#include <functional>

#include "campaign/chance.hpp"
#include "campaign/gpu_supply.hpp"
#include "campaign/stage.hpp"

// What the campaign for rails does on a connection that must outlive every fault. Whatever a
// promise gives back to the program is overwritten at once, so that a late byte shows.

namespace rdmio::campaign {

struct traffic_terms {
  stage& scene;
  chance& random;
  /// Whether a card may meet a key that has been taken back.
  bool has_cut_keys = false;
  /// How many operations have yet to complete.
  std::size_t pending = 0;
  /// If set, most of the pinned memory comes from it.
  gpu_supply* gpus = nullptr;
};

/// Bytes that are pinned or ordinary, and that nothing may touch while they are `sealed`.
class guarded_memory {
 public:
  guarded_memory(traffic_terms& terms, loop& home, std::size_t size, bool pinned);

  memory_view view(std::size_t offset, std::size_t size);
  std::string_view text() const { return {bytes_.data(), bytes_.size()}; }
  void put(std::string_view content) { std::ranges::copy(content, bytes_.begin()); }
  void seal();
  /// False if a byte has changed since `seal`.
  bool unseal();

 private:
  std::string own_;
  std::span<char> bytes_;
  memory pinned_;
  bool sealed_ = false;
};

/// The messages in one direction.
class message_flow {
 public:
  message_flow(traffic_terms& terms, connection& from, loop& from_home, connection& to,
               loop& to_home);

  /// A small one that is never cancelled. `arrived` is called when it has been received.
  void tell(std::function<void()> arrived);
  /// The same behind a write.
  void write_and_tell(memory_view bytes, const remote_window& there,
                      const std::function<void(const result<>&)>& written,
                      std::function<void()> arrived);
  void send_any(std::size_t largest);
  /// Whether each message that was sent has been received.
  bool is_drained() const;
  void check_memory();

 private:
  struct sent_message {
    std::string text;
    std::optional<guarded_memory> source;
    std::size_t size = 0;
    std::function<void()> arrived;
    std::optional<bool> succeeded;
    bool skipped = false;
  };

  sent_message& add(std::size_t size);
  void on_sent(sent_message& entry, const result<>& outcome, bool may_time_out);
  void receive();
  void on_message(std::string_view text);

  traffic_terms& terms_;
  connection& from_;
  loop& from_home_;
  connection& to_;
  guarded_memory inbox_;
  std::deque<sent_message> sent_;
  std::size_t next_ = 0;
};

/// One window, and one operation or group of them on it at a time.
class window_flow {
 public:
  window_flow(traffic_terms& terms, connection& user, loop& user_home, message_flow& to_owner,
              connection& owner, loop& owner_home, message_flow& to_user, std::size_t size);

  /// Does nothing while the last is under way.
  void act();
  void check_memory();

 private:
  void expose();
  void write();
  void write_in_order();
  void read();
  void add();
  void end_window();
  std::vector<transfer> pick_ranges();
  duration pick_deadline();
  bool succeeded(const result<>& outcome, duration deadline);
  void expect(guarded_memory& got, std::span<const transfer> ranges, std::string_view whole,
              const char* what);
  void begin() { ++busy_, ++terms_.pending; }
  void end() { --busy_, --terms_.pending; }

  traffic_terms& terms_;
  connection& user_;
  message_flow& to_owner_;
  connection& owner_;
  message_flow& to_user_;
  std::size_t size_;
  guarded_memory near_;
  guarded_memory far_;
  window window_;
  remote_window there_;
  /// Whether the window is ending under the operations, so that they may be refused.
  bool ending_ = false;
  int busy_ = 0;

  std::uint64_t word_ = 0;
  window word_window_;
  /// What the word has reached at least, and how many additions may have been made besides.
  std::uint64_t least_sum_ = 0;
  std::uint64_t unsure_ = 0;
};

}  // namespace rdmio::campaign
