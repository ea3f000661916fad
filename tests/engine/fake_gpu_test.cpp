// The engine's rules on the fake driver's memory, and what needs its kernels and its failures.

#include <thread>

#include "engine/gpu_region.hpp"
#include "engine/simulated_setting.hpp"
#include "gpu/fake_cuda/fake_cuda.h"
#include "gpu/fake_gpus.hpp"
#include "support/pattern.hpp"

namespace rdmio::test {
namespace {

class card_setting final : public simulated_setting {
 public:
  explicit card_setting(const char* gpu_settings) : simulated_setting(sim::profile::connectx()) {
    url = "rdma://192.0.2.1:0";
    fake_cuda_set(gpu_settings);
  }
  ~card_setting() override { fake_cuda_reset(); }

  /// Without workers a loop would block for its copies, and so could not go on while they are held.
  engine_options options() override { return {.threads = 0, .loop = {.clock = &fabric_.clock()}}; }
  /// The GPU's time is real.
  void idle(duration span) override {
    simulated_setting::idle(span);
    std::this_thread::sleep_for(span / 4);
  }

 private:
  fake_gpus gpus_{fabric_};
};

engine_subject on_card(const std::string& name, const char* gpu_settings = "") {
  return {name, [=] { return std::make_unique<card_setting>(gpu_settings); }};
}

constexpr std::size_t block_size = 8 << 10;
const std::string kernels_bytes(block_size, 'k');

/// Block 0 of each pool is for kernels, and block 1 for transfers beside them.
class gpu_engines : public engines {
 protected:
  void TearDown() override { fake_cuda_reset(); }

  /// Until the kernels are released.
  void hold_fill(const test_pool& in) const {
    fake_cuda_launch_fill(busy_, in.regions[0]->bytes.data(), 'k', block_size, -1);
  }
  static std::span<const std::byte> first_block(const test_pool& of) {
    return of.regions[0]->bytes.first(block_size);
  }
  /// Whether it is still open after a transfer that started later has completed.
  bool is_passed(const engine_operation<>& work) {
    const auto lease = lent_.pool.lease({1}, rights::read, 1h, idle_).value();
    EXPECT_OK(finish(to_owner_->read(own_.pool, {1}, lease.token(), idle_)));
    return !run_until([&] { return work.done(); }, 5ms);
  }

  void* const busy_ = fake_cuda_stream(0, 1);
  void* const idle_ = fake_cuda_stream(0, 1);
  test_pool lent_{owner_, 1, 2, block_size, 1};
  test_pool own_{client_, 1, 2, block_size, 2};
};

TEST_P(gpu_engines, a_transfer_carries_what_its_sources_kernel_writes_and_holds_up_no_other) {
  for (const gpu_stream after : {gpu_stream(busy_), gpu_stream()}) {
    for (const bool reads : {true, false}) {
      for (const test_pool* each : {&lent_, &own_}) each->regions[0]->write(pattern(block_size));
      hold_fill(reads ? lent_ : own_);
      const auto lease =
          lent_.pool.lease({0}, reads ? rights::read : rights::write, 1h, reads ? after : idle_);
      const auto work = reads ? to_owner_->read(own_.pool, {0}, lease->token(), idle_)
                              : to_owner_->write(own_.pool, {0}, lease->token(), after);
      EXPECT_TRUE(is_passed(work));
      fake_cuda_release_kernels();
      EXPECT_OK(finish(work));
      EXPECT_TRUE((reads ? own_ : lent_).block(0) == kernels_bytes);
    }
  }
}

TEST_P(gpu_engines, a_transfer_overwrites_nothing_that_a_kernel_has_yet_to_read) {
  for (const bool reads : {true, false}) {
    const test_pool& to = reads ? own_ : lent_;
    to.regions[0]->write(kernels_bytes);
    std::string seen(block_size, 0);
    fake_cuda_launch_read(busy_, seen.data(), first_block(to).data(), block_size, -1);
    const auto lease =
        lent_.pool.lease({0}, reads ? rights::read : rights::write, 1h, reads ? idle_ : busy_);
    const auto work = reads ? to_owner_->read(own_.pool, {0}, lease->token(), busy_)
                            : to_owner_->write(own_.pool, {0}, lease->token(), idle_);
    EXPECT_TRUE(is_passed(work));
    fake_cuda_release_kernels();
    EXPECT_OK(finish(work));
    fake_cuda_finish();
    EXPECT_TRUE(seen == kernels_bytes);
    EXPECT_TRUE(to.block(0) == pattern(2 * block_size, 1000).substr(0, block_size));
  }
}

TEST_P(gpu_engines, work_that_follows_the_call_delays_nothing) {
  const auto lease = lent_.pool.lease({1}, rights::read, 1h).value();
  const auto read = to_owner_->read(own_.pool, {1}, lease.token());
  const auto sent = to_owner_->send(first_block(lent_), busy_);
  hold_fill(own_);
  EXPECT_OK(finish(read));
  EXPECT_OK(finish(sent));
}

TEST_P(gpu_engines, nothing_that_gives_blocks_back_waits_for_a_kernel) {
  hold_fill(lent_);
  const auto before = std::array{lent_.contents(), own_.contents()};
  const auto lend = [&](rights what) { return lent_.pool.lease({1}, what, 1h, busy_).value(); };

  const auto revoked = lend(rights::write);
  const auto refused = to_owner_->write(own_.pool, {1}, revoked.token(), idle_);
  ASSERT_FALSE(run_until([&] { return refused.done(); }, 5ms));
  EXPECT_OK(finish(revoked.revoke()));
  EXPECT_FAILS(finish(refused), errc::access_denied);

  const auto expiring = lend(rights::read);
  const auto late = to_owner_->read(own_.pool, {1}, expiring.token(), idle_);
  ASSERT_OK(expiring.renew(5ms));
  EXPECT_EQ(finish(expiring.ended()), lease_end::expired);
  EXPECT_FAILS(finish(late), errc::access_denied);

  const auto lasting = lend(rights::read);
  const auto read = [&](void* after) {
    return to_owner_->read(own_.pool, {1}, lasting.token(), after);
  };
  for (const auto& work : {read(idle_), read(busy_), to_owner_->send(first_block(own_), busy_)}) {
    ASSERT_FALSE(run_until([&] { return work.done(); }, 2ms));
    work.cancel();
    EXPECT_FAILS(finish(work), errc::cancelled);
  }

  const auto of_closed_pool = read(busy_);
  EXPECT_OK(finish(own_.pool.close()));
  EXPECT_FAILS(finish(of_closed_pool), errc::closed);
  const auto of_closed_engine = to_owner_->send(first_block(own_), busy_);
  client_.close();
  EXPECT_FAILS(of_closed_engine.wait(), errc::closed);
  owner_.close();
  EXPECT_TRUE(before == (std::array{lent_.contents(), own_.contents()}));
}

TEST_P(gpu_engines, a_message_keeps_its_place_and_its_owner_while_it_waits_for_a_kernel) {
  hold_fill(own_);
  auto owner = std::make_shared<int>();
  const std::weak_ptr watched = owner;
  const auto sent = to_owner_->send(first_block(own_), busy_, std::move(owner));
  const auto behind = to_owner_->send("behind");
  EXPECT_TRUE(is_passed(behind));
  EXPECT_FALSE(watched.expired());
  fake_cuda_release_kernels();
  EXPECT_OK(finish(sent));
  EXPECT_TRUE(watched.expired());
  const engine_peer to_client = finish(listener_->accept()).value();
  EXPECT_TRUE(receive(to_client) == kernels_bytes);
  EXPECT_EQ(receive(to_client), "behind");
}

TEST_P(gpu_engines, closing_delivers_the_messages_whose_work_has_ended) {
  const auto source = gpu_region(3 << 20);
  const std::string text = pattern(source->bytes.size());
  source->write(text);
  const std::array<std::size_t, 5> sizes{0, 1, 4096, 100'000, text.size() - 3};
  for (const std::size_t size : sizes)
    static_cast<void>(to_owner_->send(source->bytes.subspan(3, size)));
  EXPECT_OK(finish(to_owner_->close()));
  const engine_peer to_client = finish(listener_->accept()).value();
  for (const std::size_t size : sizes)
    EXPECT_TRUE(receive(to_client) == text.substr(3, size)) << size;
}

TEST_P(gpu_engines, closing_waits_for_a_message_that_waits_for_a_kernel) {
  const engine_peer to_client = finish(listener_->accept()).value();
  hold_fill(own_);
  const std::array work{to_owner_->send(first_block(own_)), to_owner_->send("behind"),
                        to_owner_->close()};
  EXPECT_FALSE(run_until([&] { return work.back().done(); }, 200ms));
  fake_cuda_release_kernels();
  for (const auto& each : work) EXPECT_OK(finish(each));
  EXPECT_TRUE(receive(to_client) == kernels_bytes);
  EXPECT_EQ(receive(to_client), "behind");
}

TEST_P(gpu_engines, a_cancelled_close_gives_up_a_message_that_waits_for_a_kernel) {
  const engine_peer to_client = finish(listener_->accept()).value();
  hold_fill(own_);
  const std::array sends{to_owner_->send(first_block(own_)), to_owner_->send("behind")};
  const auto closed = to_owner_->close();
  closed.cancel();
  EXPECT_FAILS(finish(closed), errc::cancelled, "");
  for (const auto& each : sends) EXPECT_FAILS(finish(each), errc::closed, "cannot send");
  EXPECT_FAILS(finish(to_client.receive()), errc::peer_lost);
}

TEST_P(gpu_engines, a_message_that_its_gpu_has_failed_leaves_the_connection_to_end_in_good_order) {
  const engine_peer to_client = finish(listener_->accept()).value();
  fake_cuda_fail("cuStreamCreate", 0, 2);
  EXPECT_FAILS(finish(to_owner_->send(first_block(own_))), errc::no_resources, "out of memory");
  fake_cuda_stop_failing();
  static_cast<void>(to_owner_->send("behind"));
  EXPECT_FAILS(finish(to_owner_->close()), errc::no_resources, "an earlier message");
  EXPECT_EQ(receive(to_client), "behind");
  EXPECT_FAILS(finish(to_client.receive()), errc::end_of_stream);
}

TEST_P(gpu_engines, a_transfer_into_a_gpu_that_is_full_says_so) {
  const test_pool on_host(owner_, 1, 2, block_size, 4, host_region);
  const engine_peer to_client = finish(listener_->accept()).value();
  const auto source = on_host.pool.lease({0}, rights::read, 1h).value();
  const auto target = own_.pool.lease({1}, rights::write, 1h, gpu_stream::none()).value();
  const auto read = [&] {
    return finish(to_owner_->read(own_.pool, {0}, source.token(), gpu_stream::none()));
  };
  fake_cuda_fail("cuStreamCreate", 0, 2);
  EXPECT_FAILS(read(), errc::no_resources, "out of memory");
  EXPECT_FAILS(finish(to_client.write(on_host.pool, {0}, target.token())), errc::no_resources,
               "out of memory");
  fake_cuda_stop_failing();
  EXPECT_OK(read());
}

TEST_P(gpu_engines, memory_that_the_driver_cannot_place_is_not_taken_for_the_hosts) {
  const auto lease = lent_.pool.lease({0}, rights::read, 1h).value();
  const std::span listed(reinterpret_cast<const int*>(first_block(own_).data()), 1);
  const auto expect_refusal = [this](const auto& work) {
    EXPECT_FAILS(finish(work), errc::io_error, "cuPointerGetAttributes");
  };
  fake_cuda_fail("cuPointerGetAttributes", 0, 999);
  expect_refusal(to_owner_->send(first_block(own_)));
  expect_refusal(client_.register_pool({first_block(own_)}, 64));
  expect_refusal(to_owner_->read(own_.pool, listed, lease.token()));
  expect_refusal(to_owner_->read(own_.pool, {0}, first_block(own_).first(32)));
}

TEST_P(gpu_engines, the_hosts_memory_waits_for_a_stream_that_is_named) {
  const test_pool on_host(client_, 1, 2, block_size, 4, host_region);
  const engine_peer to_client = finish(listener_->accept()).value();
  own_.regions[0]->write(kernels_bytes);
  fake_cuda_launch_read(busy_, on_host.regions[0]->bytes.data(), first_block(own_).data(),
                        block_size, -1);
  const auto lease = lent_.pool.lease({0}, rights::write, 1h, idle_).value();
  const auto sent = to_owner_->send(first_block(on_host), busy_);
  EXPECT_TRUE(is_passed(sent));
  const auto written = to_owner_->write(on_host.pool, {0}, lease.token(), busy_);
  EXPECT_TRUE(is_passed(written));
  fake_cuda_release_kernels();
  EXPECT_OK(finish(written));
  EXPECT_TRUE(lent_.block(0) == kernels_bytes);
  EXPECT_TRUE(receive(to_client) == kernels_bytes);
}

TEST_P(gpu_engines, a_cancel_or_a_revoke_outlasts_the_copies_that_have_begun) {
  // Only small pieces are copied on a card.
  const test_pool on_gpu(client_, 1, 4, 64, 3);
  const test_pool on_host(owner_, 1, 4, 64, 4, host_region);
  const engine_peer to_client = finish(listener_->accept()).value();
  for (int round = 0; round < 4; ++round) {
    const bool revokes = round / 2 == 0;
    const bool reads = round % 2 == 0;
    const engine_pool& near = (revokes ? on_host : on_gpu).pool;
    const engine_peer& peer = revokes ? to_client : *to_owner_;
    const auto lease =
        (revokes ? on_gpu : on_host).pool.lease({3, 1}, reads ? rights::read : rights::write, 1h);
    fake_cuda_hold_copies(1);
    const auto work =
        reads ? peer.read(near, {0, 2}, lease->token()) : peer.write(near, {0, 2}, lease->token());
    ASSERT_TRUE(run_until([] { return fake_cuda_running_copies() > 0; }));
    if (!revokes) work.cancel();
    const engine_operation<> ending = revokes ? lease->revoke() : work;
    EXPECT_FALSE(run_until([&] { return ending.done(); }, 5ms)) << round;
    fake_cuda_hold_copies(0);
    static_cast<void>(finish(ending));
    EXPECT_EQ(fake_cuda_running_copies(), 0) << round;
    static_cast<void>(finish(work));
  }
}

TEST_P(gpu_engines, a_failed_driver_call_gives_a_clear_error) {
  const lease_token token = lent_.pool.lease({0}, rights::read, 1h)->token();
  fake_cuda_fail("cuEventCreate", 0, 2);
  constexpr std::string_view words = "GPU 0 is out of memory: cuEventCreate";
  EXPECT_FAILS(lent_.pool.lease({0}, rights::read, 1h), errc::no_resources, words);
  EXPECT_FAILS(finish(to_owner_->read(own_.pool, {0}, token)), errc::no_resources, words);
  EXPECT_FAILS(finish(to_owner_->send(first_block(own_))), errc::no_resources, words);
  fake_cuda_stop_failing();
  EXPECT_OK(finish(to_owner_->read(own_.pool, {0}, token)));

  hold_fill(lent_);
  const auto lease = lent_.pool.lease({0}, rights::read, 1h).value();
  const std::array waiting{to_owner_->read(own_.pool, {0}, lease.token(), gpu_stream::none()),
                           to_owner_->read(own_.pool, {1}, token),
                           to_owner_->send(first_block(own_))};
  fake_cuda_crash(0);
  for (const auto& each : waiting) EXPECT_FAILS(finish(each), errc::io_error, "GPU 0");
  EXPECT_OK(finish(to_owner_->send("the connection goes on")));
}

TEST_P(gpu_engines, a_failed_copy_fails_its_transfer_with_the_drivers_answer) {
  const test_pool on_host(owner_, 1, 1, 64, 3, host_region);
  const test_pool on_gpu(client_, 1, 1, 64, 4);
  const auto lease = on_host.pool.lease({0}, rights::read, 1h).value();
  fake_cuda_fail("cuMemcpyAsync", 0, 0);
  EXPECT_FAILS(finish(to_owner_->read(on_gpu.pool, {0}, lease.token())), errc::io_error,
               "cuMemcpyAsync failed");
  EXPECT_OK(finish(lease.revoke()));
  EXPECT_FAILS(finish(lease.finished()), errc::access_denied);
}

TEST_P(gpu_engines, many_blocks_take_few_slices_and_few_calls_of_the_driver) {
  constexpr std::size_t count = 2048;
  const test_pool from(owner_, 1, count, 512, 3);
  const test_pool to(client_, 1, count, 512, 4);
  auto blocks = first_blocks(count);
  std::ranges::reverse(blocks);
  const auto lease = from.pool.lease(blocks, rights::read, 1h).value();
  const auto copies = [] {
    return fake_cuda_calls("cuMemcpyAsync") + fake_cuda_calls("cuMemcpyBatchAsync");
  };
  const long before = copies();
  ASSERT_OK(finish(to_owner_->read(to.pool, blocks, lease.token())));
  EXPECT_LT(copies() - before, count / 4);
  // Beside the pieces: the hello, the slices and the verdict.
  const bool on_shm = GetParam().name == "shm";
  EXPECT_EQ(owner_.counters()->at("messages_sent"), on_shm ? count / 256 + 3 : count + 4);
  EXPECT_EQ(client_.counters()->at("gpu_staged_bytes") + client_.counters()->at("gpu_shared_bytes"),
            count * 512);
  EXPECT_TRUE(to.contents() == from.contents());
}

TEST_P(gpu_engines, scattered_blocks_go_from_gpu_to_gpu_on_shm) {
  constexpr std::size_t count = 96;
  constexpr std::size_t size = 16 << 10;
  const test_pool lent(owner_, 3, count, size, 3);
  const test_pool own(client_, 3, count, size, 4);
  auto blocks = first_blocks(count);
  std::ranges::reverse(blocks);
  const auto to_read = lent.pool.lease(blocks, rights::read, 1h).value();
  const auto to_write = lent.pool.lease(blocks, rights::write, 1h).value();
  const auto shared = [this] { return client_.counters()->at("gpu_shared_bytes"); };
  std::uint64_t before = 0;
  // The first are staged while the rings are made.
  for (int round = 0; round < 2; ++round) {
    run_until([] { return false; }, 30ms);
    before = shared();
    ASSERT_OK(finish(to_owner_->read(own.pool, blocks, to_read.token())));
    ASSERT_TRUE(own.contents() == lent.contents());
    own.regions[1]->write(pattern(count * size, round));
    ASSERT_OK(finish(to_owner_->write(own.pool, blocks, to_write.token())));
    ASSERT_TRUE(own.contents() == lent.contents());
  }
  EXPECT_EQ(shared() - before, GetParam().name == "shm" ? 2 * (3 * count * size) : 0);
}

INSTANTIATE_TEST_SUITE_P(all, gpu_engines,
                         testing::Values(gpu_subjects()[0], gpu_subjects()[2],
                                         placed(on_card("card"))),
                         testing::PrintToStringParamName());

TEST(gpu_engine, refuses_mixed_pools_and_what_the_processor_would_have_to_read) {
  const auto first = gpu_region(64);
  const std::span second(static_cast<std::byte*>(fake_cuda_allocate(1, 64)), 64);
  std::string on_host(64, 'x');
  const engine own;
  const auto pool_of = [&](const std::vector<pool_region>& regions) {
    return own.register_pool(regions, 64).wait();
  };
  constexpr errc wrong = errc::invalid_argument;
  EXPECT_FAILS(pool_of({first->bytes, second}), wrong,
               "region 1 is on GPU 1 and region 0 is on GPU 0");
  EXPECT_FAILS(pool_of({on_host, second}), wrong, "region 0 is in the host's memory");
  EXPECT_EQ(pool_of({on_host})->gpu(), std::nullopt);
  const engine_pool pool = pool_of({second}).value();
  EXPECT_EQ(pool.gpu(), 1);

  const auto self = own.connect(own.listen("tcp://127.0.0.1:0")->address()).wait().value();
  const std::span too_long(second.data(), std::size_t{32} << 20);
  EXPECT_FAILS(pool_of({too_long}), wrong, "runs past its allocation");
  EXPECT_FAILS(self.send(too_long).wait(), wrong, "runs past its allocation");
  EXPECT_FAILS(self.read(pool, {0}, second.first(32)).wait(), wrong, "the token is in a GPU's");
  const std::span blocks(reinterpret_cast<const int*>(second.data()), 1);
  EXPECT_FAILS(pool.lease(blocks, rights::read, 1h), wrong, "blocks is in a GPU's");
  own.close();
  fake_cuda_free(second.data());
}

}  // namespace

std::vector<engine_subject> engine_subjects() {
  auto all = gpu_subjects();
  all.push_back(placed(on_card("card")));
  all.push_back(placed(on_card("card_host_owner"), host_region));
  all.push_back(placed(on_card("card_staged", "rdma=0")));
  return all;
}

}  // namespace rdmio::test
