// Messages that lie in many places of a GPU, on any driver.

#include "gpu/gpu_case.hpp"

namespace rdmio::test {
namespace {

class gpu_lists : public gpu_case {
 protected:
  /// Places in falling order, with a byte before each that nothing may touch.
  struct scattered {
    memory all;
    std::vector<memory_view> views;
    std::span<const memory_view> list() const { return views; }
  };

  static std::string laid_out(std::string_view text, std::size_t block) {
    std::string all;
    for (std::size_t at = 0; at < text.size(); at += block)
      all.insert(0, '.' + std::string(text.substr(at, block)));
    return all;
  }

  scattered scatter(std::string_view text, std::size_t block) {
    scattered made{on_gpu(laid_out(text, block)), {}};
    std::size_t end = made.all.size();
    for (std::size_t at = 0; at < text.size(); at += block) {
      const std::size_t size = std::min(block, text.size() - at);
      made.views.push_back(made.all.view(end - size, size));
      end -= size + 1;
    }
    return made;
  }
  scattered room_for(std::size_t size, std::size_t block) {
    return scatter(std::string(size, '.'), block);
  }

  /// The first transfers are staged while that is made.
  void open_with_ring() {
    open();
    const memory bytes = blank(256 * kib);
    const memory room = blank(bytes.size());
    auto receiving = start(server_.receive_into(room));
    idle(2ms);
    ASSERT_OK(run(client_.send(bytes)));
    ASSERT_OK(receiving.wait());
    idle(30ms);
  }
};
INSTANTIATE_TEST_SUITE_P(, gpu_lists, testing::ValuesIn(subjects()), subject_name);

TEST_P(gpu_lists, a_message_is_gathered_and_scattered_however_it_is_cut) {
  open_with_ring();
  const std::array<std::array<std::size_t, 3>, 6> cuts{{{100, 7, 30},
                                                        {200 * kib, 1000, 3001},
                                                        {mib + 5, 16 * kib, 16 * kib},
                                                        {mib + 5, 300 * kib, 16 * kib + 1},
                                                        {mib, mib, 70 * kib},
                                                        {mib, 20 * kib, 2 * mib}}};
  for (const auto [size, from, to] : cuts) {
    const std::string text = pattern(size, from);
    const scattered source = scatter(text, from);
    for (const bool waits : {true, false}) {
      const scattered room = room_for(size + 40 * kib, to);
      auto sending = start(client_.send(source.list()));
      if (!waits) {
        ASSERT_OK(sending.wait());
      }
      ASSERT_EQ(run(server_.receive_into(room.list())).value(), size);
      if (waits) {
        ASSERT_OK(sending.wait());
      }
      ASSERT_TRUE(text_of(room.all) == laid_out(text + std::string(40 * kib, '.'), to)) << from;
    }
    auto sending = start(client_.send(source.list()));
    ASSERT_TRUE(next_text(server_) == text);
    ASSERT_OK(sending.wait());
  }
}

TEST_P(gpu_lists, a_message_from_the_host_is_scattered) {
  open();
  const std::string text = pattern(700 * kib);
  rdmio::buffer shared = client_.allocate(text.size()).value();
  std::memcpy(shared.data(), text.data(), text.size());
  for (const std::size_t head : {0, 9}) {
    const scattered room = room_for(head + text.size(), 5000);
    auto receiving = start(server_.receive_into(room.list()));
    ASSERT_OK(run(client_.send(std::string(head, 'h'), shared)));
    ASSERT_OK(receiving.wait());
    EXPECT_TRUE(text_of(room.all) == laid_out(std::string(head, 'h') + text, 5000));
  }
}

TEST_P(gpu_lists, neighbours_that_were_pinned_apart_stay_apart) {
  open_with_ring();
  const memory source = filled(pattern(mib));
  const memory room = blank(mib);
  const memory first = loop_->pin(address_of(room).first(300 * kib)).value();
  const memory second = loop_->pin(address_of(room).subspan(300 * kib)).value();
  const std::vector<memory_view> places{first, second};
  auto receiving = start(server_.receive_into(places));
  idle(2ms);
  ASSERT_OK(run(client_.send(source)));
  ASSERT_OK(receiving.wait());
  EXPECT_TRUE(text_of(room) == pattern(mib));
}

TEST_P(gpu_lists, what_cannot_be_filled_is_refused_and_loses_no_message) {
  open();
  ASSERT_OK(run(client_.send("eleven here")));
  const scattered small = room_for(10, 3);
  EXPECT_FAILS(run(server_.receive_into(small.list())), errc::too_large);
  EXPECT_FAILS(run(server_.receive_into(std::span<const memory_view>())), errc::too_large);
  const memory read_only = loop_->pin(std::span<const std::byte>(address_of(small.all))).value();
  const memory on_host = lying_on(place::host, "............");
  const std::vector<memory_view> constant{small.all, read_only};
  const std::vector<memory_view> mixed{small.all, on_host};
  EXPECT_FAILS(run(server_.receive_into(constant)), errc::invalid_argument, "read-only");
  EXPECT_FAILS(run(server_.receive_into(mixed)), errc::unsupported, "outside a GPU");
  const std::vector twice{small.all.view(5), small.all.view(0, 2), small.all.view(4, 2)};
  EXPECT_FAILS(run(server_.receive_into(twice)), errc::invalid_argument, "overlap");
  EXPECT_EQ(next_text(server_), "eleven here");
}

TEST_P(gpu_lists, either_end_may_let_go_at_any_moment) {
  open_with_ring();
  constexpr std::size_t size = 900 * kib;
  for (std::size_t turns = 0; turns < 14; ++turns) {
    const scattered source = scatter(pattern(size, turns), 16 * kib);
    const scattered room = room_for(size, 40 * kib);
    auto sending = start(client_.send(source.list()));
    {
      task_group doomed(*loop_);
      doomed.spawn(when_all(server_.receive_into(room.list()), loop_->sleep(1h)));
      idle(turns * turns * 15us);
    }
    spoil(room.all, '.');
    ASSERT_TRUE(is_pattern(next_text(server_), size, turns));
    ASSERT_OK(sending.wait());
    ASSERT_EQ(text_of(room.all).find_first_not_of('.'), std::string::npos);

    auto receiving = start(server_.receive_into(room.list()));
    const auto sent = run(client_.send(source.list()).timeout(turns * turns * 10us));
    spoil(source.all, 'x');
    if (!sent) {
      ASSERT_OK(run(client_.send(pattern(size, turns))));
    }
    ASSERT_OK(receiving.wait());
    ASSERT_TRUE(text_of(room.all) == laid_out(pattern(size, turns), 40 * kib));
  }
}

}  // namespace
}  // namespace rdmio::test
