// That the subjects with a shared receive queue really use one, and that it leaks no buffer.

#include <rdmio/verbs/cm_channel.hpp>

#include "base/ip_address.hpp"
#include "conformance/fixture.hpp"
#include "transport/rdma/device_context.hpp"

namespace rdmio::test {
namespace {

class sharing : public conformance_case {
 protected:
  detail::device_context& context_in_use() {
    if (environment_->scheme() == "verbs")
      return *detail::device_context::of(detail::core_of(*loop_), environment_->device()).value();
    const auto channel = verbs::cm_channel::create().value();
    const auto id = verbs::cm_id::create(channel).value();
    const auto own = detail::parse_url(listener_.address()).value();
    id.bind(detail::ip_address::from_literal(own.host, 0)->get()).value();
    return *detail::device_context::of(detail::core_of(*loop_), id).value();
  }
};

std::vector<subject> sharing_cards() {
  auto all = subjects();
  std::erase_if(all, [](const subject& each) { return !each.name.starts_with("shared_"); });
  return all;
}

INSTANTIATE_TEST_SUITE_P(, sharing, testing::ValuesIn(sharing_cards()), subject_name);

TEST_P(sharing, connections_that_are_aborted_under_load_leave_no_buffer_behind) {
  open(narrow(mib));
  detail::device_context& home = context_in_use();
  const auto links_on_the_queue = [&] { return home.find_shared_receives()->use_count() - 1; };
  EXPECT_EQ(links_on_the_queue(), 2);

  for (std::size_t round = 0; round < 12; ++round) {
    ends doomed = dial_and_accept({.connection = {.queue_depth = 16}});
    start(doomed.client.send(pattern(256 * kib)));
    start(doomed.server.send(pattern(256 * kib)));
    ASSERT_TRUE(eventually([&] { return doomed.server.stats().completions > 4 + round; }));
    (round % 2 == 0 ? doomed.client : doomed.server).abort();
    ASSERT_TRUE(works(client_, server_));
  }
  ASSERT_TRUE(eventually([&] { return links_on_the_queue() == 2; }));
  // Only traffic takes back the receives that were posted for the others.
  ASSERT_TRUE(transfers(client_, server_, series(200, 2000)));
  // For each end: four receives, at most two buffers to send from, and a page of its message queue.
  // With encryption, also up to five blocks of copies that wait for a receipt.
  const std::uint64_t most = environment_->encrypts() ? 24 : 14;
  EXPECT_TRUE(eventually([&] { return loop_->stats().pool_blocks_in_use <= most; }))
      << loop_->stats().pool_blocks_in_use;
}

}  // namespace
}  // namespace rdmio::test
