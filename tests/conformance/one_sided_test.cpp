// Windows, reads, writes and atomics.

#include <cstring>

#include "conformance/memory_fixture.hpp"

namespace rdmio::test {
namespace {

using windows = memory_case;
INSTANTIATE_TEST_SUITE_P(, windows, testing::ValuesIn(subjects()), subject_name);

// A list of parts is not its own bytes, and a view must not outlive a temporary.
template <class Element>
constexpr bool is_memory = std::convertible_to<std::vector<Element>&, memory_view>;
static_assert(is_memory<double> && is_memory<std::array<char, 16>>);
static_assert(!is_memory<std::span<const std::byte>> && !is_memory<std::string_view> &&
              !is_memory<memory_view> && !is_memory<const char*>);
template <class Owner>
concept has_view = requires { std::declval<Owner>().view(); };
static_assert(has_view<buffer&> && has_view<const memory&> && has_view<shared_buffer&>);
static_assert(!has_view<buffer> && !has_view<memory> && !has_view<shared_buffer>);

/// The window with one 64-bit field of its encoding changed.
remote_window forged(const remote_window& honest, std::size_t field_offset, std::int64_t change) {
  auto bytes = honest.encode();
  std::uint64_t field = 0;
  std::memcpy(&field, &bytes[field_offset], sizeof field);
  field += change;
  std::memcpy(&bytes[field_offset], &field, sizeof field);
  return remote_window::decode(bytes).value();
}

TEST_P(windows, reads_and_writes_move_exactly_their_bytes) {
  open();
  const std::size_t largest = scaled(5 * mib + 3, mib + 3);
  buffer owned = blank(largest + 14);
  const offer shared = share(owned, rights::read_write);
  std::string expected(owned.size(), '.');
  for (const std::size_t size : series{largest, 70'001, 4097, 257, 8, 1}) {
    const std::string bytes = pattern(size, size);
    const buffer source = filled(bytes);
    ASSERT_OK(run(client_.write(source, shared.remote, 7)));
    expected.replace(7, size, bytes);
    ASSERT_TRUE(text_of(owned) == expected) << size;

    buffer back = blank(size + 2);
    ASSERT_OK(run(client_.read(back.view(1, size), shared.remote, 7)));
    ASSERT_TRUE(text_of(back) == '.' + bytes + '.') << size;
  }
  EXPECT_EQ(client_.stats().writes, 6);
  EXPECT_EQ(client_.stats().bytes_read, client_.stats().bytes_written);
  EXPECT_OK(run(client_.read(memory_view(), shared.remote, owned.size())));
}

TEST_P(windows, ordinary_and_pinned_memory_work_at_both_ends) {
  open();
  std::vector<float> owned(2000);
  std::vector<float> values(1000);
  std::ranges::generate(values, [next = 0.0F]() mutable { return ++next; });
  const offer shared = share(owned, rights::read_write);
  const remote_window second_half = shared.remote.subwindow(4000, 4000).value();
  const memory source = loop_->pin(std::as_const(values)).value();
  ASSERT_OK(run(client_.write(source, second_half)));
  EXPECT_EQ(owned[999], 0);
  EXPECT_EQ(owned[1999], 1000);

  std::vector<float> back(1000);
  ASSERT_OK(run(client_.read(back, second_half)));
  EXPECT_EQ(back, values);
  EXPECT_FAILS(run(client_.read(source, second_half)), errc::invalid_argument, "read-only");
  EXPECT_FAILS(run(client_.expose(source, rights::write)), errc::access_denied, "read-only");
}

TEST_P(windows, constant_data_can_be_offered_for_reading) {
  open();
  static constexpr std::string_view constant = "in pages that nobody can write";
  const offer shared = share(constant, rights::read);
  buffer back = blank(constant.size());
  ASSERT_OK(run(client_.read(back, shared.remote)));
  EXPECT_EQ(text_of(back), constant);
}

TEST_P(windows, a_batch_of_thousands_completes_once_under_few_doorbells) {
  open();
  const std::size_t count = scaled(20'000, 2000);
  const auto ranges = reversing(count, 24);
  buffer owned = blank(count * 24);
  const offer shared = share(owned, rights::read_write);
  const buffer source = filled(pattern(owned.size()));
  const std::uint64_t doorbells = client_.stats().doorbells;
  ASSERT_OK(run(client_.write(source, shared.remote, ranges)));
  EXPECT_EQ(text_of(owned).substr(0, 24), text_of(source).substr(owned.size() - 24));
  EXPECT_LT(client_.stats().doorbells - doorbells, count / 6);

  buffer back = blank(owned.size());
  ASSERT_OK(run(client_.read(back, shared.remote, ranges)));
  EXPECT_TRUE(text_of(back) == text_of(source));
  EXPECT_EQ(client_.stats().writes, 1);
  EXPECT_EQ(client_.stats().reads, 1);
}

TEST_P(windows, a_batch_may_mix_empty_short_and_long_ranges) {
  open();
  std::vector<transfer> ranges;
  std::size_t total = 0;
  for (std::size_t i = 0; i < 300; ++i) {
    const std::size_t size = i % 97 == 3 ? 16 * kib + i % 2 : i % 7 == 0 ? 0 : i * 13 % 1500;
    ranges.push_back({total, 0, size});
    total += size;
  }
  const buffer source = filled(pattern(total));
  std::string expected(total, '.');
  for (transfer& each : ranges) {
    each.remote_offset = total - each.local_offset - each.size;
    expected.replace(each.remote_offset, each.size,
                     text_of(source).substr(each.local_offset, each.size));
  }
  buffer owned = blank(total);
  const offer shared = share(owned, rights::read_write);
  ASSERT_OK(run(client_.write(source, shared.remote, ranges)));
  EXPECT_TRUE(text_of(owned) == expected);
  buffer back = blank(total);
  ASSERT_OK(run(client_.read(back, shared.remote, ranges)));
  EXPECT_TRUE(text_of(back) == text_of(source));
}

TEST_P(windows, what_is_out_of_bounds_or_rights_is_refused_whole_and_the_connection_survives) {
  open();
  buffer owned = blank(4096);
  const offer writable = share(owned.view(0, 1024), rights::write);
  std::array<std::uint64_t, 8> host_words{};
  const offer words = share(host_words, rights::atomic | rights::read);
  buffer local = filled(pattern(2048));
  const memory_view some = local.view(0, 16);

  EXPECT_FAILS(run(client_.write(local, writable.remote)), errc::access_denied, "window of 1 KiB");
  EXPECT_FAILS(run(client_.write(some, writable.remote, 1009)), errc::access_denied, "outside");
  EXPECT_FAILS(run(client_.write(some, writable.remote, UINT64_MAX - 7)), errc::access_denied);
  EXPECT_FAILS(run(client_.read(some, writable.remote)), errc::access_denied, "rights::read");
  EXPECT_FAILS(run(client_.write(some, words.remote)), errc::access_denied, "rights::write");
  EXPECT_FAILS(run(client_.fetch_add(writable.remote, 0, 1)), errc::access_denied, "atomic");
  EXPECT_FAILS(run(client_.fetch_add(words.remote, 4, 1)), errc::invalid_argument, "8-byte");
  EXPECT_FAILS(run(client_.fetch_add(words.remote.subwindow(4, 16).value(), 0, 1)),
               errc::invalid_argument, "8-byte");
  EXPECT_FAILS(run(client_.compare_swap(words.remote, 64, 0, 1)), errc::access_denied, "outside");
  EXPECT_FAILS(run(client_.read(some, remote_window())), errc::access_denied, "never offered");

  auto ranges = reversing(64, 16);
  ranges[63].remote_offset = 1020;
  EXPECT_FAILS(run(client_.write(local, writable.remote, ranges)), errc::access_denied, "range 63");
  ranges[63] = {2040, 0, 16};
  EXPECT_FAILS(run(client_.write(local, writable.remote, ranges)), errc::invalid_argument, "local");
  EXPECT_FAILS(run(client_.write_then_send(local, writable.remote, 0, "never")),
               errc::access_denied);

  EXPECT_FAILS(run(server_.expose(owned.view(0, 0), rights::read)), errc::invalid_argument);
  EXPECT_FAILS(run(server_.expose(owned, rights::none)), errc::invalid_argument);
  EXPECT_FAILS(run(server_.expose(memory_view(host_words).view(4), rights::atomic)),
               errc::invalid_argument);
  EXPECT_TRUE(works(client_, server_));
  EXPECT_EQ(text_of(owned), std::string(4096, '.'));
  EXPECT_EQ(host_words, decltype(host_words){});
}

TEST_P(windows, a_write_does_not_start_if_the_message_behind_it_is_refused) {
  open({.max_message_size = 64});
  buffer owned = blank(4);
  const offer shared = share(owned, rights::read_write);
  const buffer source = filled("data");
  EXPECT_FAILS(run(client_.write_then_send(source, shared.remote, 0, pattern(65))),
               errc::too_large);
  ASSERT_OK(run(client_.shutdown()));
  EXPECT_FAILS(run(client_.write_then_send(source, shared.remote, 0, "late")), errc::closed);
  idle();
  EXPECT_EQ(text_of(owned), "....");
}

TEST_P(windows, a_forged_window_changes_nothing) {
  open();
  auto other = dial_and_accept();
  buffer owned = blank(3 * kib);
  const offer honest = share(owned.view(kib, kib), rights::read_write);
  const offer readable = share(owned.view(0, kib), rights::read);
  const offer foreign = share(other.server, other.client, owned.view(2 * kib), rights::write);
  offer revoked = share(owned.view(2 * kib), rights::write);
  ASSERT_OK(run(revoked.local.revoke()));

  const buffer source = filled(pattern(2 * kib));
  const remote_window longer = forged(honest.remote, 24, kib);
  const remote_window shifted = forged(honest.remote, 16, 512);
  const remote_window mightier = forged(readable.remote, 0, std::int64_t{2} << 24);
  ASSERT_EQ(mightier.rights(), rights::read_write);
  EXPECT_FAILS(run(client_.write(source, longer)), errc::access_denied, "past what");
  for (const remote_window& wrong : {shifted, mightier, foreign.remote, revoked.remote})
    EXPECT_FAILS(run(client_.write(source.view(0, kib), wrong)), errc::access_denied);
  EXPECT_TRUE(works(client_, server_));
  EXPECT_EQ(text_of(owned), std::string(3 * kib, '.'));
}

task<result<>> check_after_each_notice(connection& owner, const buffer& owned, std::size_t rounds) {
  for (std::size_t round = 0; round < rounds; ++round) {
    const auto notice = co_await owner.receive();
    if (!notice) co_return std::unexpected(notice.error());
    const std::size_t size = owned.size() / rounds;
    if (!is_pattern(text_of(owned).substr(round * size, size), size, round))
      co_return std::unexpected(error(errc::protocol, "a message has passed its write"));
  }
  co_return result<>();
}

TEST_P(windows, a_message_is_seen_after_the_data_of_earlier_writes) {
  open(narrow());
  constexpr std::size_t rounds = 8;
  constexpr std::size_t size = 96 * kib;
  buffer owned = blank(rounds * size);
  const offer shared = share(owned, rights::write);
  auto checking = start(check_after_each_notice(server_, owned, rounds));
  std::vector<buffer> sources;
  std::vector<std::vector<transfer>> batches(rounds);
  for (std::size_t round = 0; round < rounds; ++round) {
    sources.push_back(filled(pattern(size, round)));
    for (std::size_t at = 0; at < size; at += kib)
      batches[round].push_back({at, round * size + at, kib});
    if (round % 2 == 0) {
      start(client_.write_then_send(sources.back(), shared.remote, batches[round], "done"));
    } else {
      start(client_.write(sources.back(), shared.remote, round * size));
      start(client_.send("done"));
    }
  }
  EXPECT_OK(checking.wait());
  EXPECT_OK(run(client_.close()));
}

TEST_P(windows, close_lets_reads_finish_before_the_peer_hears_of_it) {
  open(narrow());
  buffer owned = filled(pattern(bulk_size()));
  const offer shared = share(owned, rights::read);
  buffer back = blank(owned.size());
  const auto ranges = reversing(owned.size() / kib, kib);
  auto reading = start(client_.read(back, shared.remote, ranges));
  auto closing = start(client_.close());
  EXPECT_FAILS(run(server_.receive()), errc::end_of_stream);
  EXPECT_OK(run(server_.close()));
  EXPECT_OK(reading.wait());
  EXPECT_OK(closing.wait());
}

TEST_P(windows, a_card_and_a_loop_never_serve_atomics_on_the_same_word) {
  open({.card_atomics = true});
  auto by_loop = dial_and_accept({}, "?card_atomics=false");
  std::array<std::uint64_t, 1> word{};
  offer first = share(word, rights::atomic);
  const std::uint64_t requests = client_.stats().work_requests - client_.stats().packets_sent;
  ASSERT_OK(run(client_.fetch_add(first.remote, 0, 1)));
  const bool by_card =
      uses_card() && client_.stats().work_requests - client_.stats().packets_sent > requests;
  EXPECT_EQ(run(by_loop.client.expose(word, rights::atomic)).has_value(), !by_card);

  ASSERT_OK(run(first.local.revoke()));
  const offer second = share(by_loop.client, by_loop.server, word, rights::atomic);
  const offer third = share(word, rights::atomic);
  const connection_stats before = client_.stats();
  EXPECT_EQ(run(client_.fetch_add(third.remote, 0, 1)).value(), 1);
  EXPECT_GT(client_.stats().packets_sent, before.packets_sent) << "the loop has not served it";
}

TEST_P(windows, operations_pass_messages_that_wait_for_the_window) {
  open(narrow());
  buffer owned = filled(pattern(100));
  const offer shared = share(owned, rights::read_write);
  auto stuck = overfill(client_);
  buffer local = blank(100);
  EXPECT_OK(run(client_.read(local, shared.remote)));
  EXPECT_OK(run(client_.write(local.view(50), shared.remote)));
  EXPECT_FALSE(stuck.done());
  EXPECT_OK(run(receive_series(server_, overfill_sizes())));
}

TEST_P(windows, atomics_give_each_old_value_once) {
  for (const bool by_card : {true, false}) {
    open({.card_atomics = by_card});
    auto other = dial_and_accept();
    std::array<std::uint64_t, 3> words{7, 0x1122'3344'0000'0000, 7};
    const offer first = share(words, rights::atomic);
    const offer second = share(other.server, other.client, words, rights::atomic);
    constexpr std::uint64_t count = 600;
    std::vector<pending<result<std::uint64_t>>> adding;
    for (std::uint64_t i = 0; i < count; i += 2) {
      adding.push_back(start(client_.fetch_add(first.remote, 8, 1)));
      adding.push_back(start(other.client.fetch_add(second.remote, 8, 1)));
    }
    std::vector<std::uint64_t> found;
    found.reserve(count);
    for (auto& each : adding) found.push_back(each.wait().value() - 0x1122'3344'0000'0000);
    std::ranges::sort(found);
    EXPECT_TRUE(std::ranges::equal(found, std::views::iota(std::uint64_t{0}, count)));

    EXPECT_EQ(run(client_.compare_swap(first.remote, 16, 8, 9)).value(), 7);
    EXPECT_EQ(run(client_.compare_swap(first.remote, 16, 7, 10)).value(), 7);
    EXPECT_EQ(words, (std::array<std::uint64_t, 3>{7, 0x1122'3344'0000'0000 + count, 10}));
  }
}

TEST_P(windows, revoke_waits_for_the_peers_transfers_and_then_refuses_new_ones) {
  open({.grace_period = 30s});
  buffer owned = blank(scaled(8 * mib, 512 * kib));
  offer shared = share(owned, rights::read_write);
  const buffer source = filled(pattern(owned.size()));
  buffer back = blank(owned.size());
  auto writing = start(client_.write(source, shared.remote));
  auto reading = start(client_.read(back, shared.remote));
  const time_point began = loop_->now();
  ASSERT_OK(run(shared.local.revoke()));
  EXPECT_LT(loop_->now() - began, 30s);
  EXPECT_FALSE(shared.local.is_open());
  EXPECT_TRUE(text_of(owned) == text_of(source));

  spoil(owned, 'x');
  EXPECT_OK(writing.wait());
  EXPECT_OK(reading.wait());
  EXPECT_TRUE(text_of(back) == text_of(source));
  EXPECT_FAILS(run(client_.read(back, shared.remote)), errc::access_denied, "revoked");
  EXPECT_OK(run(shared.local.revoke()));
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(windows, windows_come_and_go_without_limit) {
  open();
  buffer owned = blank(64);
  const buffer source = filled(pattern(64));
  // More often than the 8 bits of a card's key can count.
  for (int round = 0; round < 300; ++round) {
    offer shared = share(owned, rights::write);
    ASSERT_OK(run(client_.write(source, shared.remote)));
    if (round % 50 != 0) run(shared.local.revoke()).value();
  }
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(windows, destroying_a_window_cuts_access_at_once) {
  environment_->expect_trespass();
  open();
  buffer owned = blank(4096);
  offer shared = share(owned, rights::write);
  const buffer source = filled(pattern(4096));
  shared.local = {};
  // The client cannot know yet.
  auto writing = start(client_.write_then_send(source, shared.remote, 0, "written"));
  EXPECT_FAILS(writing.wait(), errc::access_denied);
  EXPECT_TRUE(works(client_, server_));
  EXPECT_EQ(text_of(owned), std::string(4096, '.'));
}

TEST_P(windows, a_window_closes_with_its_connection_and_may_outlive_its_loop) {
  open();
  buffer owned = blank(64);
  offer shared = share(owned, rights::read);
  buffer back = blank(64);
  auto reading = start(client_.read(back, shared.remote));
  EXPECT_OK(run(client_.close()));
  EXPECT_OK(reading.wait());
  EXPECT_OK(run(server_.closed()));
  EXPECT_FALSE(shared.local.is_open());
  EXPECT_FAILS(run(client_.read(back, shared.remote)), errc::closed);
  EXPECT_FAILS(run(server_.expose(owned, rights::read)), errc::peer_closed);

  open();
  shared = share(owned, rights::read);
  loop_.reset();
  EXPECT_FALSE(shared.local.is_open());
}

TEST_P(windows, a_cancelled_transfer_completes_only_when_its_buffer_is_safe) {
  open({.grace_period = 30s});
  buffer owned = filled(pattern(scaled(16 * mib, 512 * kib)));
  offer shared = share(owned, rights::read_write);
  const auto ranges = reversing(owned.size() / kib, kib);
  buffer local = blank(owned.size());
  const auto read = [&] { return start(client_.read(local, shared.remote, ranges)); };
  std::array reads{read(), read(), read()};
  for (auto& each : reads) each.cancel();
  for (auto& each : reads) EXPECT_FAILS(each.wait(), errc::cancelled);
  spoil(local, 'x');
  EXPECT_TRUE(works(client_, server_));
  idle();
  EXPECT_EQ(text_of(local).find_first_not_of('x'), std::string_view::npos);
}

TEST_P(windows, aborting_fails_every_transfer_and_frees_every_buffer) {
  environment_->expect_trespass();
  open();
  buffer owned = filled(pattern(scaled(16 * mib, mib)));
  const offer shared = share(owned, rights::read);
  std::array<std::uint64_t, 1> word{};
  const offer counter = share(word, rights::atomic);
  buffer local = blank(owned.size());
  auto reading = start(client_.read(local, shared.remote));
  auto adding = start(client_.fetch_add(counter.remote, 0, 0));
  client_.abort();
  spoil(local, 'x');
  EXPECT_FAILS(reading.wait(), errc::closed);
  EXPECT_FAILS(adding.wait(), errc::closed);
  EXPECT_FALSE(run(server_.closed()).has_value());
  EXPECT_EQ(text_of(local).find_first_not_of('x'), std::string_view::npos);
}

}  // namespace
}  // namespace rdmio::test
