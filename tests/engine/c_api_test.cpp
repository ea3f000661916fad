#include <gtest/gtest.h>
#include <rdmio/rdmio.h>

#include <array>
#include <atomic>
#include <string_view>

#include "gpu/fake_cuda/fake_cuda.h"

namespace {

class c_api : public testing::Test {
 protected:
  void SetUp() override {
    const auto count_line = [](void* lines, int /*level*/, const char* /*text*/) {
      ++*static_cast<std::atomic<int>*>(lines);
    };
    ASSERT_EQ(rdmio_engine_create(1, count_line, &logged_, &engine_), RDMIO_OK);
    ASSERT_EQ(rdmio_listen(engine_, "tcp://127.0.0.1:0", &listener_), RDMIO_OK);
    ASSERT_EQ(finish(rdmio_connect(engine_, rdmio_listener_address(listener_), next())), RDMIO_OK);
    ASSERT_EQ(rdmio_result_peer(operation_, &peer_), RDMIO_OK);
    const rdmio_region region{memory_.data(), memory_.size(), 0};
    ASSERT_EQ(rdmio_register(engine_, &region, 1, 2, &pool_), RDMIO_OK);
  }

  /// The engine goes first, since the order must not matter.
  void TearDown() override {
    rdmio_engine_free(engine_);
    rdmio_listener_free(listener_);
    rdmio_pool_free(pool_);
    rdmio_peer_free(peer_);
    rdmio_lease_free(lease_);
    rdmio_operation_free(operation_);
  }

  rdmio_operation** next() {
    rdmio_operation_free(operation_);
    return &operation_;
  }
  int finish(int started) {
    return started != RDMIO_OK ? started : rdmio_wait(operation_, RDMIO_FOREVER);
  }
  static bool last_error_has(std::string_view words) {
    return std::string_view(rdmio_last_error()).contains(words);
  }

  std::string memory_ = "aabbcc";
  std::atomic<int> logged_ = 0;
  rdmio_engine* engine_ = nullptr;
  rdmio_listener* listener_ = nullptr;
  rdmio_peer* peer_ = nullptr;
  rdmio_pool* pool_ = nullptr;
  rdmio_lease* lease_ = nullptr;
  rdmio_operation* operation_ = nullptr;
};

TEST_F(c_api, writes_under_a_lease_until_it_expires) {
  const std::int64_t to = 2;
  const std::int64_t from = 0;
  ASSERT_EQ(rdmio_pool_lease(pool_, &to, 1, RDMIO_WRITE, 3'600'000, &lease_), RDMIO_OK);
  const auto write = [&] {
    return finish(
        rdmio_write(peer_, pool_, &from, 1, rdmio_lease_token(lease_), RDMIO_TOKEN_SIZE, next()));
  };
  EXPECT_EQ(write(), RDMIO_OK);
  EXPECT_EQ(finish(rdmio_lease_finished(lease_, 1, next())), RDMIO_OK);
  EXPECT_EQ(rdmio_lease_renew(lease_, 1), RDMIO_OK);
  EXPECT_EQ(finish(rdmio_lease_ended(lease_, next())), RDMIO_OK);
  int why = 0;
  EXPECT_EQ(rdmio_result_lease_end(operation_, &why), RDMIO_OK);
  EXPECT_EQ(why, RDMIO_EXPIRED);
  EXPECT_EQ(memory_, "aabbaa");
  EXPECT_EQ(write(), RDMIO_ACCESS_DENIED);
  EXPECT_TRUE(last_error_has("it has expired"));
  std::uint64_t written = 0;
  EXPECT_EQ(rdmio_engine_counter(engine_, "bytes_written", &written), RDMIO_OK);
  EXPECT_EQ(written, 2);
  EXPECT_GT(logged_, 0);
}

TEST_F(c_api, passes_messages_and_gives_waits_up) {
  rdmio_peer* accepted = nullptr;
  ASSERT_EQ(finish(rdmio_accept(listener_, next())), RDMIO_OK);
  ASSERT_EQ(rdmio_result_peer(operation_, &accepted), RDMIO_OK);
  EXPECT_STREQ(rdmio_peer_identity(accepted), "");
  const void* data = nullptr;
  std::size_t size = 0;
  ASSERT_EQ(rdmio_receive(accepted, next()), RDMIO_OK);
  EXPECT_EQ(rdmio_done(operation_), 0);
  EXPECT_EQ(rdmio_result_message(operation_, &data, &size), RDMIO_WOULD_BLOCK);
  EXPECT_EQ(rdmio_wait(operation_, 1), RDMIO_TIMED_OUT);
  EXPECT_EQ(rdmio_done(operation_), 1);
  ASSERT_EQ(rdmio_receive(accepted, next()), RDMIO_OK);
  rdmio_cancel(operation_);
  EXPECT_EQ(rdmio_wait(operation_, 0), RDMIO_CANCELLED);

  EXPECT_EQ(finish(rdmio_send(peer_, "hello", 5, next())), RDMIO_OK);
  EXPECT_EQ(finish(rdmio_peer_close(peer_, next())), RDMIO_OK);
  EXPECT_EQ(finish(rdmio_receive(accepted, next())), RDMIO_OK);
  ASSERT_EQ(rdmio_result_message(operation_, &data, &size), RDMIO_OK);
  EXPECT_EQ(std::string_view(static_cast<const char*>(data), size), "hello");
  EXPECT_EQ(finish(rdmio_receive(accepted, next())), RDMIO_END_OF_STREAM);
  rdmio_peer_free(accepted);
}

TEST_F(c_api, names_the_cause_of_each_error) {
  const std::int64_t block = 3;
  EXPECT_EQ(rdmio_pool_lease(pool_, &block, 1, RDMIO_READ, 1, &lease_), RDMIO_INVALID_ARGUMENT);
  EXPECT_TRUE(last_error_has("block 3 is out of range"));
  EXPECT_EQ(lease_, nullptr);
  EXPECT_EQ(rdmio_pool_lease(pool_, nullptr, 0, 257, 1, &lease_), RDMIO_INVALID_ARGUMENT);
  EXPECT_EQ(rdmio_pool_lease(pool_, nullptr, 1, RDMIO_READ, 1, &lease_), RDMIO_INVALID_ARGUMENT);
  EXPECT_EQ(rdmio_send(nullptr, "", 0, next()), RDMIO_INVALID_ARGUMENT);
  EXPECT_TRUE(last_error_has("NULL"));
  EXPECT_EQ(rdmio_send(peer_, "", 0, nullptr), RDMIO_INVALID_ARGUMENT);
  EXPECT_EQ(finish(rdmio_send(peer_, nullptr, 0, next())), RDMIO_OK);
  int why = 0;
  EXPECT_EQ(rdmio_result_lease_end(operation_, &why), RDMIO_INVALID_ARGUMENT);
  std::uint64_t value = 0;
  EXPECT_EQ(rdmio_engine_counter(engine_, "luck", &value), RDMIO_INVALID_ARGUMENT);
  rdmio_engine* another = nullptr;
  EXPECT_EQ(rdmio_engine_create(1000, nullptr, nullptr, &another), RDMIO_INVALID_ARGUMENT);
  rdmio_pool* pool = nullptr;
  const rdmio_region strange{memory_.data(), 2, 2};
  EXPECT_EQ(rdmio_register(engine_, &strange, 1, 2, &pool), RDMIO_UNSUPPORTED);
  EXPECT_STRNE(rdmio_strerror(RDMIO_TIMED_OUT), rdmio_strerror(RDMIO_CANCELLED));
  EXPECT_STREQ(rdmio_strerror(1000), "unknown error code");
}

TEST_F(c_api, takes_gpu_memory_and_waits_for_the_stream_that_it_is_given) {
  EXPECT_EQ(rdmio_pool_gpu(pool_), RDMIO_HOST);
  const rdmio_region region{fake_cuda_allocate(1, 4), 4, 0};
  rdmio_pool* on_gpu = nullptr;
  ASSERT_EQ(rdmio_register(engine_, &region, 1, 2, &on_gpu), RDMIO_OK);
  EXPECT_EQ(rdmio_pool_gpu(on_gpu), 1);
  void* const busy = fake_cuda_stream(1, 1);
  void* const idle = fake_cuda_stream(1, 1);
  fake_cuda_launch_fill(busy, region.data, 'k', 2, -1);

  const std::int64_t first = 0;
  const std::int64_t second = 1;
  const auto token = [&](rdmio_pool* of, std::int64_t block, int right, void* stream) {
    rdmio_lease_free(lease_);
    EXPECT_EQ(rdmio_pool_lease_after(of, &block, 1, right, 60'000, stream, &lease_), RDMIO_OK);
    return rdmio_lease_token(lease_);
  };
  const auto is_held = [&](int started) {
    return started == RDMIO_OK && rdmio_wait(operation_, 10) == RDMIO_TIMED_OUT;
  };
  constexpr std::size_t size = RDMIO_TOKEN_SIZE;
  const unsigned char* lent = token(pool_, 0, RDMIO_READ, idle);
  EXPECT_TRUE(is_held(rdmio_read(peer_, on_gpu, &second, 1, lent, size, next())));
  EXPECT_TRUE(is_held(rdmio_read_after(peer_, on_gpu, &second, 1, lent, size, busy, next())));
  EXPECT_EQ(finish(rdmio_read_after(peer_, on_gpu, &second, 1, lent, size, idle, next())),
            RDMIO_OK);
  EXPECT_EQ(finish(rdmio_send_after(peer_, "host", 4, nullptr, next())), RDMIO_INVALID_ARGUMENT);
  EXPECT_TRUE(last_error_has("this thread has none"));
  lent = token(pool_, 1, RDMIO_WRITE, RDMIO_NO_STREAM);
  EXPECT_TRUE(is_held(rdmio_write_after(peer_, on_gpu, &second, 1, lent, size, busy, next())));
  EXPECT_EQ(
      finish(rdmio_write_after(peer_, on_gpu, &second, 1, lent, size, RDMIO_NO_STREAM, next())),
      RDMIO_OK);
  EXPECT_TRUE(is_held(rdmio_send(peer_, region.data, 4, next())));
  EXPECT_EQ(finish(rdmio_send_after(peer_, region.data, 4, idle, next())), RDMIO_OK);
  lent = token(on_gpu, 0, RDMIO_READ, busy);
  EXPECT_TRUE(is_held(rdmio_read(peer_, pool_, &first, 1, lent, size, next())));
  fake_cuda_release_kernels();
  EXPECT_EQ(finish(rdmio_read(peer_, pool_, &first, 1, lent, size, next())), RDMIO_OK);
  EXPECT_EQ(memory_, "kkaacc");

  const auto* const unreadable = static_cast<const std::int64_t*>(region.data);
  EXPECT_EQ(finish(rdmio_read(peer_, pool_, unreadable, 1, lent, size, next())),
            RDMIO_INVALID_ARGUMENT);
  EXPECT_TRUE(last_error_has("the list of blocks is in a GPU's memory"));
  rdmio_pool_free(on_gpu);
  fake_cuda_free(region.data);
}

}  // namespace
