// A peer whose own library has been made to believe in a window reaches nothing that is not
// offered.

#include <sys/mman.h>

#include "api/connection_access.hpp"
#include "base/descriptor.hpp"
#include "conformance/memory_fixture.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::test {
namespace {

using detail::window_access;

class trespasses : public memory_case {
 protected:
  /// Less than a page, and on no boundary.
  static constexpr std::size_t start_of_offer = 1000;
  static constexpr std::size_t size_of_offer = 1000;
  static constexpr std::size_t size_of_all = 3000;

  using forgery = std::function<remote_window(offer&, memory_view)>;

  trespasses() { environment_->expect_trespass(); }

  static detail::peer_windows& table_of(connection& user) {
    return detail::connection_access::core(user).transfers().theirs;
  }

  static detail::window_record notice_of(connection& user, const remote_window& named) {
    return *table_of(user).find(window_access::id(named));
  }

  /// Has the client's library take these bytes of the window for offered, with every right.
  remote_window believe(detail::window_record said, std::int64_t offset, std::size_t size) {
    if (table_of(client_).find(said.id) == nullptr) table_of(client_).on_expose(said, true);
    detail::peer_window& entry = *table_of(client_).find(said.id);
    entry.size = UINT64_MAX;
    entry.allowed = detail::all_rights;
    return window_access::name(said.id, offset, size, entry.allowed);
  }

  /// Tries each operation on a connection of its own. Only `reachable` bytes may change or be seen.
  void expect_no_reach(rights allowed, std::size_t reachable, const forgery& forge) {
    for (const std::string_view what : {"write", "read", "fetch_add"}) {
      SCOPED_TRACE(what);
      open();
      buffer owned = blank(size_of_all);
      // So that a card has all of it registered.
      const offer sink = share(client_, server_, scratch_, rights::write);
      ASSERT_OK(run(server_.write(owned, sink.remote)));
      const memory_view offered = owned.view(start_of_offer, size_of_offer);
      offer shared = share(offered, allowed);
      const remote_window forged = forge(shared, offered);

      std::string local(forged.size(), 'x');
      EXPECT_FALSE(what == "write" ? run(client_.write(local, forged)).has_value()
                   : what == "read"
                       ? run(client_.read(local, forged)).has_value()
                       : run(client_.fetch_add(forged, far_word(forged), 1)).has_value());
      client_.abort();
      EXPECT_FALSE(run(server_.closed()).has_value());
      std::string beside(text_of(owned));
      beside.erase(start_of_offer, reachable);
      EXPECT_EQ(beside, std::string(beside.size(), '.'));
      EXPECT_LE(std::ranges::count(local, '.'), static_cast<std::ptrdiff_t>(reachable));
    }
  }

  static std::uint64_t far_word(const remote_window& forged) {
    return window_access::offset(forged) == 0 ? forged.size() - 8 : 0;
  }

  std::string scratch_ = std::string(size_of_all, '-');
};

// Where a card has memory windows, `shared_keys` changes nothing here.
INSTANTIATE_TEST_SUITE_P(, trespasses,
                         testing::ValuesIn(subjects_but({"shared_connectx", "shared_rxe"})),
                         subject_name);

TEST_P(trespasses, past_the_end_of_a_window_fail) {
  expect_no_reach(detail::all_rights, size_of_offer, [this](offer& shared, memory_view) {
    return believe(notice_of(client_, shared.remote), 0, size_of_offer + 8);
  });
}

TEST_P(trespasses, before_its_start_fail) {
  expect_no_reach(detail::all_rights, 0, [this](offer& shared, memory_view) {
    return believe(notice_of(client_, shared.remote), -16, 8);
  });
}

TEST_P(trespasses, after_its_revocation_fail) {
  expect_no_reach(detail::all_rights, 0, [this](offer& shared, memory_view) {
    const auto said = notice_of(client_, shared.remote);
    run(shared.local.revoke()).value();
    return believe(said, 0, size_of_offer);
  });
}

TEST_P(trespasses, with_another_connections_key_fail_by_default) {
  shares_keys_ = false;
  ends other;
  offer foreign;
  expect_no_reach(detail::all_rights, 0, [&](offer& /*shared*/, memory_view offered) {
    foreign = {};
    other = dial_and_accept();
    foreign = share(other.server, other.client, offered, detail::all_rights);
    return believe(notice_of(other.client, foreign.remote), 0, size_of_offer);
  });
}

TEST_P(trespasses, beyond_its_rights_fail) {
  for (const rights allowed : {rights::read, rights::write, rights::atomic}) {
    open();
    buffer owned = blank(64);
    const offer shared = share(owned, allowed);
    const remote_window forged = believe(notice_of(client_, shared.remote), 0, 64);
    std::string local(64, 'x');
    EXPECT_FALSE(
        run(allowed == rights::write ? client_.read(local, forged) : client_.write(local, forged))
            .has_value());
    EXPECT_EQ(text_of(owned), std::string(64, '.'));
    EXPECT_EQ(local, std::string(64, 'x'));
  }
}

TEST_P(trespasses, with_large_transfers_between_buffers_fail) {
  shares_keys_ = false;
  constexpr std::size_t size = 128 * kib;
  // Past the end, and against the rights.
  for (const std::size_t excess : {8, 0}) {
    for (const bool writes : {false, true}) {
      open();
      buffer owned = blank(2 * size);
      const offer shared =
          share(owned.view(0, size), writes == (excess > 0) ? rights::write : rights::read);
      const remote_window forged = believe(notice_of(client_, shared.remote), 0, size + excess);
      buffer local = filled(std::string(forged.size(), 'x'));
      EXPECT_FALSE(
          run(writes ? client_.write(local, forged) : client_.read(local, forged)).has_value());
      client_.abort();
      EXPECT_FALSE(run(server_.closed()).has_value());
      const std::size_t reachable = excess > 0 ? size : 0;
      EXPECT_FALSE(text_of(owned).substr(reachable).contains('x'));
      EXPECT_FALSE(text_of(local).substr(reachable).contains('.'));
    }
  }
}

using dma_bufs = memory_case;
INSTANTIATE_TEST_SUITE_P(, dma_bufs, testing::ValuesIn(subjects_but({"shared_"})), subject_name);

TEST_P(dma_bufs, are_never_sent_and_are_unsupported_without_a_driver_for_them) {
  open();
  const detail::descriptor file(::memfd_create("gpu", MFD_CLOEXEC));
  ASSERT_EQ(::ftruncate(file.get(), 4096), 0);
  const memory pinned = loop_->pin(dmabuf{file.get(), 0, 4096}).value();
  EXPECT_FAILS(run(client_.send(pinned)), errc::unsupported, "dma-buf");
  EXPECT_FAILS(run(client_.send("header", pinned.view(0, 8))), errc::unsupported, "dma-buf");
  EXPECT_FAILS(client_.try_send(pinned), errc::unsupported);

  const auto names = [](std::string_view part) { return GetParam().name.contains(part); };
  const bool lacks_them =
      std::ranges::any_of(std::array{"iwarp", "mana", "minimal", "rxe", "siw"}, names);
  if (!uses_card() || (lacks_them && !names("e810"))) {
    buffer owned = blank(4096);
    const offer shared = share(owned, rights::read_write);
    EXPECT_FAILS(run(client_.expose(pinned, rights::read)), errc::unsupported);
    EXPECT_FAILS(run(client_.read(pinned, shared.remote)), errc::unsupported);
    EXPECT_FAILS(run(client_.write(pinned, shared.remote)), errc::unsupported);
  }
  EXPECT_TRUE(works(client_, server_));
}

}  // namespace
}  // namespace rdmio::test
