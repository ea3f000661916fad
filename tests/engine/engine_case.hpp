#pragma once

#include <gtest/gtest.h>

#include <rdmio/engine.hpp>

#include "support/checks.hpp"

namespace rdmio::test {

using namespace std::chrono_literals;

/// A region of a pool, which the processor may be unable to touch.
class test_region {
 public:
  virtual ~test_region() = default;

  virtual std::string read(std::size_t offset, std::size_t size) const = 0;
  /// From its start.
  virtual void write(std::string_view text) = 0;

  std::span<std::byte> bytes;
};

using region_maker = std::unique_ptr<test_region> (*)(std::size_t size);
std::unique_ptr<test_region> host_region(std::size_t size);

/// Where a test's engines meet.
class engine_setting {
 public:
  virtual ~engine_setting() = default;

  virtual engine_options options() { return {}; }
  /// Lets time pass while no engine has work.
  virtual void idle(duration span);

  std::string url;
  region_maker at_owner = host_region;
  region_maker at_client = host_region;
};

struct engine_subject {
  std::string name;
  std::function<std::unique_ptr<engine_setting>()> make;
};

void PrintTo(const engine_subject& subject,  // NOLINT(readability-identifier-naming): GoogleTest's
             std::ostream* out);
engine_subject subject_at(const std::string& name, const std::string& url);
/// Each program defines its own.
std::vector<engine_subject> engine_subjects();

std::vector<std::int64_t> first_blocks(std::size_t count);

/// An engine, and where its pools lie.
struct test_engine : engine {
  test_engine(const engine_options& options, region_maker maker) : engine(options), place(maker) {}

  region_maker place;
};

/// A pool whose bytes differ from seed to seed and from place to place.
class test_pool {
 public:
  test_pool(engine& owner, std::size_t count, std::size_t blocks, std::size_t block_bytes,
            std::size_t seed, region_maker place = host_region);
  test_pool(test_engine& owner, std::size_t count, std::size_t blocks, std::size_t block_bytes,
            std::size_t seed)
      : test_pool(owner, count, blocks, block_bytes, seed, owner.place) {}

  /// That block of every region.
  std::string block(std::int64_t number) const;
  std::vector<std::string> contents() const;

  std::vector<std::unique_ptr<test_region>> regions;
  /// Last, so that it closes before the regions go.
  engine_pool pool;
};

/// An owner of leases, and a client that is connected to it.
class engines : public testing::TestWithParam<engine_subject> {
 protected:
  void SetUp() override;

  /// Returns false if that has not happened in `limit`.
  bool run_until(const std::function<bool()>& happened, duration limit = 60s);
  template <class T>
  result<T> finish(const engine_operation<T>& work) {
    EXPECT_TRUE(run_until([&] { return work.done(); })) << "an operation hangs";
    return work.wait();
  }
  std::string receive(const engine_peer& from);
  /// The listener's, with the subject's options.
  std::string address() const;

  std::unique_ptr<engine_setting> setting_ = GetParam().make();
  test_engine owner_{setting_->options(), setting_->at_owner};
  test_engine client_{setting_->options(), setting_->at_client};
  std::optional<engine_listener> listener_;
  std::optional<engine_peer> to_owner_;
};

}  // namespace rdmio::test
