// How often a card registers memory, and memory that it cannot register.

#include <fcntl.h>
#include <sys/mman.h>

#include "base/descriptor.hpp"
#include "conformance/memory_fixture.hpp"

namespace rdmio::test {
namespace {

/// In the working directory, since /tmp may be no disk.
class mapped_file {
 public:
  explicit mapped_file(std::size_t size) {
    const detail::descriptor file(::mkostemp(name_.data(), O_CLOEXEC));
    EXPECT_EQ(::ftruncate(file.get(), static_cast<off_t>(size)), 0);
    void* const start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    bytes = {static_cast<std::byte*>(start), size};
  }
  mapped_file(const mapped_file&) = delete;
  ~mapped_file() {
    ::munmap(bytes.data(), bytes.size());
    ::unlink(name_.c_str());
  }

  std::span<std::byte> bytes;

 private:
  std::string name_ = "mapped-XXXXXX";
};

class registrations : public memory_case {
 protected:
  static constexpr std::size_t size = 256 * kib;
};

INSTANTIATE_TEST_SUITE_P(, registrations, testing::ValuesIn(subjects_but({"verbs_"})),
                         subject_name);

TEST_P(registrations, of_a_memory_serve_every_client) {
  shares_keys_ = false;
  std::string arena = pattern(4 * size);
  const memory pinned = loop_->pin(arena).value();
  buffer local = blank(size);
  serve();
  std::vector<ends> clients;
  std::vector<offer> offers;
  std::size_t after_first = 0;
  for (std::size_t number = 0; number < 4; ++number) {
    auto& [user, owner] = clients.emplace_back(dial_and_accept());
    offers.push_back(share(owner, user, pinned, rights::read_write));
    offers.push_back(share(owner, user, pinned.view(size, size), rights::read));
    ASSERT_OK(run(user.read(local, offers.back().remote)));
    EXPECT_TRUE(text_of(local) == arena.substr(size, size));
    auto receiving = start(user.receive_into(local));
    ASSERT_OK(run(owner.send(pinned.view(number * size, size))));
    ASSERT_OK(receiving.wait());
    if (number == 0) after_first = loop_->stats().process_registrations;
    EXPECT_EQ(loop_->stats().process_registrations, after_first);
  }
  EXPECT_EQ(after_first > 0, uses_card());
}

TEST_P(registrations, are_not_needed_for_a_writable_mapping_of_a_file) {
  open();
  for (const bool pins : {false, true}) {
    const mapped_file file(2 * size);
    const memory pinned = pins ? loop_->pin(file.bytes).value() : memory();
    const memory_view all = pins ? memory_view(pinned) : memory_view(file.bytes);
    const offer writable = share(all, rights::read_write | rights::atomic);
    const offer readable = share(all.view(size, size), rights::read);
    buffer local = filled(pattern(size));
    ASSERT_OK(run(client_.write(local, writable.remote, size)));
    EXPECT_EQ(run(client_.fetch_add(writable.remote, 0, 1)).value(), 0U);
    local = blank(size);
    ASSERT_OK(run(client_.read(local, readable.remote)));
    EXPECT_TRUE(is_pattern(text_of(local), size));

    // The same bytes as the near end of a transfer.
    const offer other = share(client_, server_, local, rights::read_write);
    ASSERT_OK(run(server_.read(all.view(0, size), other.remote)));
    ASSERT_OK(run(server_.write(all.view(size, size), other.remote)));
    auto receiving = start(server_.receive_into(all.view(size, size)));
    ASSERT_OK(run(client_.send(filled(pattern(size, 1)))));
    ASSERT_OK(receiving.wait());
    start(server_.send(all));
    EXPECT_TRUE(next_text(client_) == pattern(size) + pattern(size, 1));
  }
}

}  // namespace
}  // namespace rdmio::test
