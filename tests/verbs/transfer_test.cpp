#include <array>

#include "verbs/fixture.hpp"

namespace rdmio::test {
namespace {

using namespace verbs;

RDMIO_DEVICE_SUITE(verbs_transfer);

completion_event next_wakeup(const completion_channel& channel) {
  std::optional<completion_event> event;
  wait_until("a completion event",
             [&] { return (event = must(channel.next_event())).has_value(); });
  return *event;
}

std::uint64_t word_at(const endpoint& end, std::size_t offset) {
  std::uint64_t word = 0;
  std::memcpy(&word, &end.memory.at(offset), sizeof word);
  return word;
}

TEST_P(verbs_transfer, chains_are_posted_whole_and_polled_in_batches) {
  connect();
  constexpr std::size_t count = 8;
  std::array<ibv_sge, count> into{};
  std::array<ibv_sge, count> from{};
  std::array<ibv_recv_wr, count> receives{};
  std::array<ibv_send_wr, count> sends{};
  for (std::size_t i = 0; i < count; ++i) {
    into[i] = server_.region.slice(i, 1);
    from[i] = client_.put(i, std::to_string(i));
    receives[i] = receive_request(i, {&into[i], 1});
    sends[i] = send_request(i, {&from[i], 1}, i + 1 == count ? IBV_SEND_SIGNALED : 0);
    if (i == 0) continue;
    receives[i - 1].next = &receives[i];
    sends[i - 1].next = &sends[i];
  }
  must(server_.pair.post_receive(receives[0]));
  must(client_.pair.post_send(sends[0]));
  next_success(client_.completions, count - 1);

  std::array<ibv_wc, count> done{};
  std::size_t polled = 0;
  wait_until("the receives", [&] {
    polled += must(server_.completions.poll(std::span(done).subspan(polled)));
    return polled == count;
  });
  for (std::size_t i = 0; i < count; ++i) {
    EXPECT_EQ(done[i].wr_id, i);
    EXPECT_EQ(done[i].qp_num, server_.pair.number());
    EXPECT_FALSE(immediate_of(done[i]));
  }
  EXPECT_EQ(server_.text(0, count), "01234567");
}

TEST_P(verbs_transfer, a_half_posted_chain_names_its_first_unposted_request) {
  connect();
  must(server_.pair.receive(1, server_.region.slice(0, 16)));
  ibv_sge part = client_.put(0, "live");
  std::vector<ibv_sge> too_many(200, part);
  ibv_send_wr good = send_request(2, {&part, 1});
  ibv_send_wr bad = send_request(3, too_many);
  good.next = &bad;

  ibv_send_wr* unposted = nullptr;
  const auto posted = client_.pair.post_send(good, &unposted);
  ASSERT_FALSE(posted);
  EXPECT_TRUE(posted.error().message().contains("number 2 in its chain")) << posted.error();
  EXPECT_GE(posted.error().system_errno(), 0);
  EXPECT_EQ(unposted, &bad);
  next_success(client_.completions, 2);
  EXPECT_EQ(server_.text(0, next_success(server_.completions, 1).byte_len), "live");
}

TEST_P(verbs_transfer, a_full_receive_queue_is_out_of_resources) {
  connect({.receive_depth = 4});
  const ibv_sge part = server_.region.slice(0, 16);
  for (std::uint32_t i = 0; i < server_.pair.capacity().max_recv_wr; ++i) {
    must(server_.pair.receive(i, part));
  }
  const auto posted = server_.pair.receive(0, part);
  ASSERT_TRUE(fails(posted, errc::no_resources, "queue is full"));
  EXPECT_EQ(posted.error().system_errno(), ENOMEM);
}

TEST_P(verbs_transfer, the_inline_size_steps_down_to_one_that_works) {
  connect({.inline_size = 100'000});
  const std::uint32_t size = client_.pair.capacity().max_inline_data;
  ASSERT_LT(size, server_.memory.size());
  const queue_pair_options small{.send_completions = &client_.completions, .inline_size = 32};
  if (must(queue_pair::create(client_.domain, small)).capacity().max_inline_data < 32) {
    EXPECT_LT(size, 32U);
    return;
  }
  ASSERT_GE(size, 32U);

  std::string unregistered(size, 'i');
  const ibv_sge part{
      .addr = reinterpret_cast<std::uintptr_t>(unregistered.data()), .length = size, .lkey = 0};
  must(server_.pair.receive(1, server_.region.slice(0, size)));
  must(client_.pair.send(2, part, IBV_SEND_INLINE | IBV_SEND_SIGNALED));
  unregistered.assign(size, 'x');
  next_success(server_.completions, 1);
  EXPECT_EQ(server_.text(0, size), std::string(size, 'i'));
}

TEST_P(verbs_transfer, immediate_data_arrives_or_iwarp_refuses_it) {
  connect();
  must(server_.pair.receive(1, server_.region.slice(0, 16)));
  const auto posted = client_.pair.send_with_immediate(2, client_.put(0, "x"), 0x01020304);
  if (!posted) {
    EXPECT_TRUE(client_.device.is_iwarp());
    EXPECT_TRUE(posted.error().message().contains("send with immediate")) << posted.error();
    return;
  }
  const ibv_wc received = next_success(server_.completions, 1);
  EXPECT_EQ(immediate_of(received), 0x01020304U);
  EXPECT_EQ(received.imm_data, htonl(0x01020304));
}

TEST_P(verbs_transfer, what_is_written_can_be_read_back) {
  connect();
  must(client_.pair.write(1, client_.put(0, "one-sided"), server_.region.remote(100)));
  EXPECT_EQ(next_success(client_.completions, 1).opcode, IBV_WC_RDMA_WRITE);
  must(client_.pair.read(2, client_.region.slice(200, 5), server_.region.remote(104)));
  EXPECT_EQ(next_success(client_.completions, 2).opcode, IBV_WC_RDMA_READ);
  EXPECT_EQ(server_.text(100, 9), "one-sided");
  EXPECT_EQ(client_.text(200, 5), "sided");
}

TEST_P(verbs_transfer, atomics_work_where_the_device_has_them) {
  connect();
  const ibv_sge previous = client_.region.slice(0, 8);
  const remote_address word = server_.region.remote(8);
  const auto posted = client_.pair.fetch_add(1, previous, word, 5);
  if (must(client_.device.query()).atomic_cap == IBV_ATOMIC_NONE) {
    EXPECT_FALSE(posted);
    return;
  }
  must(posted);
  next_success(client_.completions, 1);
  must(client_.pair.compare_swap(2, previous, word, 4, 100));
  next_success(client_.completions, 2);
  EXPECT_EQ(word_at(server_, 8), 5U);
  must(client_.pair.compare_swap(3, previous, word, 5, 42));
  next_success(client_.completions, 3);
  EXPECT_EQ(word_at(client_, 0), 5U);
  EXPECT_EQ(word_at(server_, 8), 42U);
}

TEST_P(verbs_transfer, a_window_opens_until_it_is_invalidated) {
  connect();
  constexpr unsigned type_2 = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  if ((must(server_.device.query()).device_cap_flags & type_2) == 0) {
    EXPECT_TRUE(fails(memory_window::create(server_.pair, server_.region), errc::unsupported));
    return;
  }
  deliver("the client speaks first");
  auto window = must(memory_window::create(
      server_.pair, must(memory_region::create(server_.domain, server_.memory,
                                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND))));
  EXPECT_TRUE(fails(window.bind(0, 4090, 7, remote_access), errc::invalid_argument));
  EXPECT_TRUE(fails(window.bind(0, SIZE_MAX, 2, remote_access), errc::invalid_argument));

  must(window.bind(1, 512, 16, remote_access));
  const remote_address revoked = window.remote();
  must(window.invalidate(2));
  must(window.bind(3, 512, 16, remote_access));
  for (const std::uint64_t id : {1, 2, 3}) next_success(server_.completions, id);
  must(client_.pair.write(4, client_.put(0, "through"), window.remote()));
  must(client_.pair.read(5, client_.region.slice(64, 7), window.remote()));
  next_success(client_.completions, 4);
  next_success(client_.completions, 5);
  EXPECT_EQ(server_.text(512, 7), "through");

  must(client_.pair.read(6, client_.region.slice(64, 7), revoked));
  EXPECT_NE(next_completion(client_.completions).status, IBV_WC_SUCCESS);
  server_.pair = {};  // The window, still bound, goes last.
}

TEST_P(verbs_transfer, events_name_their_queue_and_need_no_acknowledgement) {
  request();
  server_.prepare(must(device::borrow(server_.id)));
  auto sends =
      must(completion_queue::create(server_.device, {.channel = &server_.wakeups, .tag = 5}));
  server_.completions =
      must(completion_queue::create(server_.device, {.channel = &server_.wakeups, .tag = 6}));
  server_.pair = must(queue_pair::create(
      server_.id, server_.domain,
      {.send_completions = &sends, .receive_completions = &server_.completions}));
  establish();

  for (int i = 0; i < 70; ++i) {  // More than one batch of acknowledgements, and part of another.
    must(server_.completions.arm());
    deliver("wake up");
    const auto event = next_wakeup(server_.wakeups);
    ASSERT_EQ(event.queue, server_.completions.native());
    ASSERT_EQ(event.tag, 6U);
  }
  must(sends.arm());
  // Clear of what the client sends next: on iWARP a WRITE completes before it lands.
  must(server_.pair.write(1, server_.put(0, "x"), client_.region.remote(1024)));
  EXPECT_EQ(next_wakeup(server_.wakeups).tag, 5U);

  must(server_.completions.arm());
  deliver("an event that nobody fetches");
  wait_until("a readable channel", [&] { return is_readable(server_.wakeups.fd()); });
  server_.completions = {};
  server_.pair = {};
  EXPECT_FALSE(must(server_.wakeups.next_event()));
}

TEST_P(verbs_transfer, a_shared_queue_serves_receives_and_reports_its_limit) {
  request();
  server_.prepare(must(device::borrow(server_.id)));
  auto created = shared_receive_queue::create(server_.domain, {.depth = 8});
  if (must(server_.device.query()).max_srq == 0) {
    EXPECT_TRUE(fails(created, errc::unsupported));
    return;
  }
  auto shared = must(std::move(created));
  const ibv_srq* handle = shared.native();
  EXPECT_GE(shared.capacity().depth, 8U);
  EXPECT_TRUE(fails(shared.arm_limit(shared.capacity().depth + 1), errc::too_large));
  server_.pair = must(
      queue_pair::create(server_.id, server_.domain,
                         {.send_completions = &server_.completions, .shared_receives = &shared}));
  for (std::size_t i = 0; i < 4; ++i) must(shared.receive(i, server_.region.slice(i, 1)));
  must(shared.arm_limit(2));
  shared = {};
  establish();

  for (std::size_t i = 0; i < 4; ++i) {
    must(client_.pair.send(i, client_.put(i, std::to_string(i))));
    next_success(server_.completions, i);
  }
  EXPECT_EQ(server_.text(0, 4), "0123");
  EXPECT_EQ(next_event(server_.device, IBV_EVENT_SRQ_LIMIT_REACHED).srq, handle);
  if (!server_.device.is_iwarp()) {
    must(server_.pair.to_error());
    EXPECT_EQ(next_event(server_.device, IBV_EVENT_QP_LAST_WQE_REACHED).qp_number,
              server_.pair.number());
  }
}

}  // namespace
}  // namespace rdmio::test
