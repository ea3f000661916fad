#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <deque>

#include <rdmio/detail/byte_window.hpp>
#include "memory/heap_pool.hpp"
#include "support/pattern.hpp"
#include "transport/rdma/credits.hpp"
#include "transport/rdma/qpid/qpid_wire.hpp"
#include "transport/rdma/receive_ring.hpp"
#include "transport/shm/shm_mapping.hpp"
#include "wire/decoder_checks.hpp"
#include "wire/handshake_codec.hpp"
#include "wire/scripted_peer.hpp"
#include "wire/verbs_codec.hpp"

namespace rdmio::test {
namespace {

using namespace detail;
using byte_vector = std::vector<std::uint8_t>;

/// Gives `property` random strings of up to `scale` hundred bytes. A failure prints its seed.
void for_any_bytes(double scale, const std::function<void(std::string_view)>& property) {
  // At its full size a generator makes every byte value from the first case on.
  const auto any =
      rc::gen::scale(scale, rc::gen::container<byte_vector>(rc::gen::resize(
                                rc::kNominalSize, rc::gen::arbitrary<std::uint8_t>())));
  EXPECT_TRUE(rc::check([&] {
    const byte_vector input = *any;
    property(as_text(view_of(input)));
  }));
}

/// Random bytes rarely get past a magic number, so the input says where to damage a good sample.
void for_damaged(const std::string& sample, void (*check)(std::string_view)) {
  for_any_bytes(1, [&](std::string_view damage) {
    check(damage);
    for (; damage.size() >= 2; damage.remove_prefix(2)) {
      std::string input = sample;
      const std::size_t at = static_cast<std::uint8_t>(damage[0]) % input.size();
      input[at] = damage[1];
      check(input);
      check(input.substr(0, at));
    }
  });
}

TEST(decoders, survive_any_url) {
  for_damaged("rdma://[fe80::1%eth0]:7471?receive_window=16M&peer_timeout=2s&transports=shm,tcp",
              check_url);
  for_damaged("shm://name?queue_depth=64&retry=on", check_url);
}

TEST(decoders, survive_any_handshake) {
  const auto text = [](const std::vector<std::byte>& encoded) {
    return std::string(as_text(encoded));
  };
  for_damaged(text(encode(hello{4096, 4096, "hello", true, 8192, wire_version, 7471, {1, 2}})),
              check_handshakes);
  for_damaged(text(encode(join_record{{1, 2}, 3, 4, 5})), check_handshakes);
  for_damaged(
      text(encode(routes{
          {1, 2}, {{transport_kind::shm, true, "shm://a"}, {transport_kind::rdma, false, "no"}}})),
      check_handshakes);
  for_damaged(
      text(encode(rdma_offer{.receive_depth = 64, .max_packet = 4096})) + std::string(32, '\1'),
      check_handshakes);
  for_damaged(text(encode_record(record_kind::ready)), check_handshakes);
  for_damaged(
      text(encode(verbs_offer{.port = {.lid = 1}, .pair_number = 2, .link = {.max_packet = 4096}})),
      check_handshakes);
  for (const std::uint16_t version : std::vector<std::uint16_t>{0, 1})
    for_damaged(text(encode(qpid_terms{8, 64, version})) + "a packet", check_handshakes);
  for_damaged(text(encode_rdma_refusal(errc::no_resources)), check_handshakes);
  const std::array<message_offer::piece, 2> pieces{{{3, 5000, {64, 1}}, {0, 1, {}}}};
  for (const std::string& whole :
       {offer_frame(pieces, 8), expose_frame({1, 64, {8, 2}, rights::read})})
    for_damaged(whole.substr(frame_header_size), check_handshakes);
  for_damaged(std::string(as_text(remote_window().encode())), check_handshakes);
}

TEST(decoders, survive_any_frames) {
  for_any_bytes(10, [](std::string_view input) {
    // The first violation ends a script, so each input is several.
    for (; !input.empty(); input.remove_prefix(std::min<std::size_t>(input.size(), 32)))
      check_frames(input.substr(0, 128));
  });
}

TEST(path, carries_frames_whole_once_and_in_order_or_fails) { for_any_bytes(20, check_path); }

TEST(path, flags_a_frame_of_which_a_replay_has_brought_part_of_the_header) {
  constexpr std::array<std::uint8_t, 25> script{0, 0, 0,  0,   155, 36, 218, 36,  28, 0, 0,   0, 64,
                                                0, 0, 45, 139, 0,   26, 183, 155, 0,  0, 216, 94};
  EXPECT_NO_THROW(check_path(std::string(script.begin(), script.end())));
}

TEST(decoders, survive_any_rpc) { for_any_bytes(5, check_rpc); }

TEST(decoders, survive_any_ring) { for_any_bytes(10, check_ring); }

TEST(ring, keeps_light_traffic_in_one_page_and_still_holds_a_burst_for_a_stopped_reader) {
  constexpr std::size_t size = 64 << 10;
  for (std::size_t before = 0; before < 100; ++before) {
    const auto mapping = ring_mapping::map(create_ring_file(size).value()).value();
    ring_writer writer(mapping.view());
    ring_reader reader(mapping.view());
    std::uint64_t written = 0;
    std::uint64_t read = 0;
    const auto write = [&] {
      store(writer.payload(), written++);
      writer.publish(72);
      writer.prepare();
    };
    const auto read_all = [&] {
      for (byte_view record; reader.peek(record) == ring_reader::state::ready;
           reader.consume(record))
        require(record.empty() || load<std::uint64_t>(record.data()) == read++, "out of order");
    };
    for (std::size_t i = 0; i < before; ++i, read_all()) write();
    EXPECT_LT(writer.payload() - mapping.view().data, 4096);
    for (; writer.room() >= 72; write()) {
      if (writer.room() < 256) writer.take_all_room();
    }
    EXPECT_GT((written - before) * 128, size - 4096);
    read_all();
    EXPECT_EQ(read, written);
  }
}

TEST(ring, carries_records_whole_and_in_order_however_the_ends_take_turns) {
  for_any_bytes(20, [](std::string_view turns) {
    const auto mapping = ring_mapping::map(create_ring_file(smallest_ring).value()).value();
    ring_writer writer(mapping.view());
    ring_reader reader(mapping.view());
    std::deque<std::string> on_the_way;
    const auto pass_skips = [&] {
      for (byte_view next; reader.peek(next) == ring_reader::state::ready && next.empty();)
        reader.consume(next);
    };
    for (const auto turn :
         std::span(reinterpret_cast<const std::uint8_t*>(turns.data()), turns.size())) {
      if (turn % 2 == 0) {
        if (turn % 16 == 0) writer.take_all_room();
        if (on_the_way.empty()) pass_skips();
        require(writer.refresh(), "an honest reader was doubted");
        require(!on_the_way.empty() || writer.room() == mapping.view().longest_record(),
                "an empty ring lacks room");
        if (writer.room() == 0) continue;
        on_the_way.push_back(pattern(
            std::min<std::size_t>(writer.room(), 8 + turn * (turn % 4 == 0 ? 16 : 4)), turn));
        copy_bytes(writer.payload(), view_of(on_the_way.back()));
        writer.publish(on_the_way.back().size());
        if (turn % 3 == 0) writer.prepare();
        continue;
      }
      byte_view record;
      const auto expected =
          on_the_way.empty() ? ring_reader::state::empty : ring_reader::state::ready;
      pass_skips();
      require(reader.peek(record) == expected,
              "old bytes passed for a record, or a record was missed");
      if (on_the_way.empty()) continue;
      require(as_text(record) == on_the_way.front(), "a record changed");
      reader.consume(record);
      on_the_way.pop_front();
    }
  });
}

TEST(byte_window, bounds_unread_bytes_and_never_blocks_a_sender_whose_messages_were_read) {
  for_any_bytes(10, [](std::string_view turns) {
    constexpr std::size_t size = 1024;
    send_window sending(size);
    receive_window receiving(size);
    std::deque<std::size_t> unread;
    std::size_t unread_bytes = 0;
    for (const char turn : turns) {
      if (turn % 2 == 0 && sending.open()) {
        const std::size_t length = std::size_t{5} * static_cast<std::uint8_t>(turn);
        const std::size_t charge = message_charge(length, length > size);
        sending.spend(charge);
        require(receiving.admit(charge), "an honest sender was refused");
        unread.push_back(charge);
        unread_bytes += charge;
      } else if (!unread.empty()) {
        if (receiving.release(unread.front()))
          require(sending.update(receiving.report()), "an honest receiver was doubted");
        unread_bytes -= unread.front();
        unread.pop_front();
      }
      require(unread_bytes < 2 * size && (!unread.empty() || sending.open()),
              "the window overflowed or stuck");
    }
  });
}

/// One end of an RDMA link, with nothing but its credits.
struct credit_model {
  explicit credit_model(std::uint32_t depth)
      : sending(depth), receiving(depth), room_to_grow(depth - least_receives) {}

  void repost() {
    for (; unposted > 0; --unposted) {
      posted.push_back(++posts % 3 == 0);
      receiving.posted(posted.back());
    }
  }

  void grow() {
    const std::uint32_t added = (room_to_grow + 1) / 2;
    unposted += added;
    room_to_grow -= added;
  }

  bool send(credit_model& peer) {
    if (wanted == 0 && !receiving.return_is_due(unposted)) return false;
    if (sending.count() == 1 || wanted == 0) repost();
    if (!sending.allow_packet(receiving.owes())) return false;
    require(peer.arriving.size() < peer.posted.size(), "a packet was sent with no receive waiting");
    require(peer.posted[peer.arriving.size()] == sending.next_is_large(),
            "a credit has the wrong size");
    sending.spend();
    peer.arriving.push_back(receiving.take());
    wanted -= wanted > 0 ? 1 : 0;
    return true;
  }

  bool receive() {
    if (arriving.empty()) return false;
    require(receiving.consume() && sending.add(arriving.front()), "an honest peer was doubted");
    arriving.pop_front();
    posted.pop_front();
    ++unposted;
    return true;
  }

  send_credits sending;
  receive_credits receiving;
  std::uint32_t room_to_grow;
  std::deque<bool> posted = std::deque<bool>(least_receives, false);
  std::deque<credit_return> arriving;
  std::uint32_t unposted = 0;
  std::uint32_t posts = 0;
  std::uint32_t wanted = 0;
};

void play_credits(std::uint32_t depth, std::string_view turns) {
  std::array ends{credit_model(depth), credit_model(depth)};
  for (const char letter : turns) {
    const auto turn = static_cast<std::uint8_t>(letter);
    credit_model& end = ends[turn % 2];
    switch (turn / 2 % 8) {
      case 0: end.wanted += turn / 16; break;
      case 1: end.repost(); break;
      case 2: end.grow(); break;
      case 3:
      case 4: end.receive(); break;
      default: end.send(ends[1 - turn % 2]);
    }
  }
  std::uint32_t steps_left = 20 * (ends[0].wanted + ends[1].wanted + depth);
  while (ends[0].receive() || ends[1].receive() || ends[0].send(ends[1]) || ends[1].send(ends[0])) {
    require(--steps_left > 0, "packets that only return credit answer each other for ever");
  }
  require(ends[0].wanted == 0 && ends[1].wanted == 0, "the ends are deadlocked");
}

TEST(credits, never_overrun_deadlock_or_chatter) {
  for (const std::uint32_t depth : {4U, 5U, 7U, 64U, 300U}) {
    for_any_bytes(10, [depth](std::string_view turns) { play_credits(depth, turns); });
  }
}

TEST(receive_ring, gives_buffers_back_in_the_order_in_which_they_were_posted) {
  for_any_bytes(10, [](std::string_view turns) {
    loop home;
    heap_pool& pool = heap_pool::of(core_of(home));
    receive_ring ring;
    std::deque<std::uint64_t> at_card;
    for (const char turn : turns) {
      const auto step = static_cast<unsigned char>(turn) % 8;
      if (step == 0 || ring.size() == 0) {
        require(turn % 16 != 0 || ring.reserve(), "there is no memory");
        ring.add(pool.take(1), 0);
      } else if (step == 1 && ring.unposted() > 0 && ring.size() > 1) {
        require(ring.remove() != nullptr, "a buffer is lost");
      } else if (step < 4 && ring.unposted() > 0) {
        ring.post([&](const ibv_recv_wr& chain) {
          for (const ibv_recv_wr* each = &chain; each != nullptr; each = each->next)
            at_card.push_back(each->sg_list->addr);
          return true;
        });
      } else if (!at_card.empty()) {
        require(whole_of(*ring.oldest()).addr == at_card.front(), "the card filled another");
        at_card.pop_front();
        if (step == 4) ring.oldest() = pool.take(1);
        step == 4 ? ring.release_oldest() : ring.release_oldest_unchanged();
      }
      require(at_card.size() + ring.unposted() == ring.size(), "the counts are wrong");
    }
  });
}

TEST(send_slots, always_have_a_completion_on_its_way_when_they_are_full) {
  for (const std::uint32_t depth : {3U, 4U, 32U, 100U}) {
    for_any_bytes(10, [depth](std::string_view turns) {
      send_slots slots(depth);
      std::deque<std::uint32_t> completions;
      for (const char turn : turns) {
        if (turn % 8 != 0 && slots.available()) {
          const bool allowed = turn % 8 != 1;
          slots.allow_plain(allowed ? 1 : 0);
          const bool plain = slots.next_is_plain();
          const std::uint32_t number = slots.take();
          require(plain == (allowed && slots.available() && !slots.must_signal(number)),
                  "it is not plain");
          require(number - slots.oldest() < depth, "the send queue overran");
          if (!slots.must_signal(number)) continue;
          slots.signalled(number);
          completions.push_back(number);
        } else if (!completions.empty()) {
          slots.retire_through(completions.front());
          completions.pop_front();
        } else {
          require(slots.available(), "the send queue is full for ever");
        }
      }
    });
  }
}

}  // namespace
}  // namespace rdmio::test
