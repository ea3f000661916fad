#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "support/child_process.hpp"
#include "transport/fixture.hpp"
#include "transport/shm/shm_mapping.hpp"
#include "transport/shm/shm_setup.hpp"
#include "wire/handshake_codec.hpp"
#include "wire/scripted_peer.hpp"

namespace rdmio::test {
namespace {

using namespace detail;

class shm : public transport_case {
 protected:
  /// A client made of the bare parts, which can write anything anywhere.
  struct bare_client {
    void publish(std::string_view record) {
      copy_bytes(writer.payload(), view_of(record));
      writer.publish(record.size());
      write_to(socket, "!");
    }

    descriptor socket;
    ring_mapping inbound;
    ring_mapping outbound;
    ring_writer writer{outbound.view()};
  };

  descriptor knock() {
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    const std::string name = "\0rdmio/"s + url_.substr("shm://"sv.size());
    name.copy(address.sun_path, name.size());
    descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    EXPECT_EQ(::connect(socket.get(), reinterpret_cast<sockaddr*>(&address),
                        static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size())),
              0);
    return socket;
  }

  std::pair<bare_client, connection> open_bare() {
    descriptor socket = knock();
    const descriptor ours = create_ring_file(smallest_ring).value();
    send_shm_setup(socket.get(), shm_answer::ring, ours).value();
    run(loop_.readable(socket.get())).value();
    const descriptor theirs = receive_shm_setup(socket.get()).value();
    bare_client client{std::move(socket), ring_mapping::map(ours).value(),
                       ring_mapping::map(theirs).value()};
    client.publish(frame(frame_type::hello, as_text(encode(hello{1 << 20, 1 << 20, {}}))));
    return {std::move(client), run(listener_.accept()).value()};
  }

  const std::string url_ = unique_shm_url();
};

/// Makes the process another user for a while.
class as_nobody {
 public:
  as_nobody() {
    if (::seteuid(65534) != 0)
      throw std::runtime_error("this test needs root, to act as a second user");
  }
  as_nobody(const as_nobody&) = delete;
  ~as_nobody() { EXPECT_EQ(::seteuid(0), 0); }
};

using shm_as_root = shm;

TEST_F(shm_as_root, another_user_is_refused_unless_both_ends_allow_it) {
  // A socket keeps the user that it had when it began to listen or connected.
  const auto dial_as_nobody = [this](const std::string& query) {
    auto dialling = [&] {
      const as_nobody other;
      return pending(loop_, connect(loop_, url_ + query));
    }();
    return dialling.wait();
  };
  serve(url_);
  EXPECT_FAILS(dial_as_nobody(""), errc::access_denied, "the server runs as another user, 0");
  EXPECT_FAILS(dial_as_nobody("?allow_other_users=on"), errc::access_denied,
               "admits only its own user");
  EXPECT_TRUE(serves(url_));

  listener_.close();
  serve(url_ + "?allow_other_users=on");
  EXPECT_FAILS(dial_as_nobody(""), errc::access_denied);
  EXPECT_OK(dial_as_nobody("?allow_other_users=on"));
}

TEST_F(shm, a_live_name_is_taken_and_a_killed_server_leaves_nothing_behind) {
  child_process server({RDMIO_PEER, "listen", url_});
  ASSERT_EQ(server.read_line(), url_);
  const connection client = dial(url_).value();
  EXPECT_FAILS(listen(loop_, url_), errc::address_in_use, url_);

  // Rings that never had a name cannot leave a file.
  std::ifstream maps("/proc/self/maps");
  int ring_mappings = 0;
  for (std::string line; std::getline(maps, line);) {
    const bool shared = line.contains(" rw-s ");
    EXPECT_EQ(shared, line.ends_with("/memfd:rdmio-ring (deleted)")) << line;
    ring_mappings += shared ? 1 : 0;
  }
  EXPECT_EQ(ring_mappings, 4);

  server.kill();
  serve(url_);
  EXPECT_TRUE(serves(url_));
}

TEST_F(shm, works_where_cross_memory_attach_is_forbidden) {
  // A filter binds only the thread that sets it.
  std::jthread([this] {
    std::array<sock_filter, 5> rules{
        {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)}};
    const sock_fprog filter{rules.size(), rules.data()};
    ASSERT_EQ(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
    ASSERT_EQ(::syscall(SYS_process_vm_readv, ::getpid(), nullptr, 0, nullptr, 0, 0), -1);
    serve(url_);
    EXPECT_TRUE(serves(url_));
  });
}

TEST_F(shm, garbage_over_the_whole_ring_is_a_protocol_error) {
  serve(url_);
  for (std::size_t seed = 0; seed < 20; ++seed) {
    auto [client, server] = open_bare();
    const ring_view ring = client.outbound.view();
    copy_bytes(ring.data, view_of(pattern(ring.size, seed)));
    write_to(client.socket, "!");
    EXPECT_FAILS(run(server.receive()), errc::protocol, "garbage");
  }
  EXPECT_TRUE(serves(url_));
}

TEST_F(shm, a_frame_that_overruns_its_record_is_a_protocol_error_and_earlier_messages_stay_intact) {
  serve(url_);
  auto [client, server] = open_bare();
  client.publish(frame(frame_type::message, "first"));
  client.publish(frame(frame_type::message, std::string(100, 'x')).substr(0, 64));
  client.publish(frame(frame_type::message, "never"));
  EXPECT_FAILS(run(server.closed()), errc::protocol, "overruns its record");
  std::memset(client.outbound.view().data, 0xff, client.outbound.view().size);
  EXPECT_EQ(run(server.receive()).value().text(), "first");
  EXPECT_FAILS(run(server.receive()), errc::protocol);
}

TEST_F(shm, a_peer_that_keeps_a_shared_window_mapped_is_cut_off_and_no_store_of_ours_is_lost) {
  constexpr std::size_t size = 1 << 20;
  serve(url_ + "?grace_period=1ms");
  auto [client, server] = open_bare();
  window shared = run(server.share(size)).value();
  descriptor file;
  for (std::array<std::byte, 1> carrier{}; !file;)
    ASSERT_GT(receive_with_file(client.socket.get(), carrier, file), 0);
  const pages theirs = map_peer_window(file).value();
  // As `mlockall` would, to the mapping that will take over.
  std::ifstream maps("/proc/self/maps");
  int locked = 0;
  for (std::string line; std::getline(maps, line);) {
    void* start = nullptr;
    if (line.contains(" rw-p ") && line.contains("rdmio-window") &&
        std::istringstream(line) >> start)
      locked += ::mlock(start, 4096) == 0 ? 1 : 0;
  }
  ASSERT_EQ(locked, 1);
  EXPECT_NE(::ftruncate(file.get(), 0), 0);
  theirs.bytes()[1] = std::byte{1};

  const std::atomic_ref counter(*reinterpret_cast<std::uint64_t*>(&shared.bytes()[size / 2]));
  std::uint64_t additions = 0;
  {
    const std::jthread adder([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++additions) ++counter;
    });
    while (counter == 0) std::this_thread::yield();
    ASSERT_OK(run(shared.revoke()));
  }
  std::ranges::fill(theirs.bytes(), std::byte{0xff});
  ASSERT_EQ(::fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096), 0);
  EXPECT_EQ(counter.exchange(0), additions);
  EXPECT_EQ(shared.bytes()[1], std::byte{1});
  EXPECT_EQ(std::ranges::count(shared.bytes(), std::byte{}), size - 1);
  shared.bytes()[5000] = std::byte{7};
  EXPECT_EQ(theirs.bytes()[5000], std::byte{0xff});
}

TEST_F(shm, a_reader_that_lies_about_its_position_is_a_protocol_error) {
  serve(url_);
  auto [client, server] = open_bare();
  client.inbound.view().control->read_position = std::uint64_t{1} << 40;
  EXPECT_FAILS(run(server.send(pattern(4 * smallest_ring))), errc::protocol, "garbage");
}

TEST_F(shm, a_ring_that_could_shrink_or_has_a_wrong_size_is_refused) {
  const descriptor unsealed(::memfd_create("unsealed", MFD_CLOEXEC));
  ASSERT_EQ(::ftruncate(unsealed.get(), static_cast<off_t>(page_size() + smallest_ring)), 0);
  EXPECT_FAILS(ring_mapping::map(unsealed), errc::protocol, "not a sealed memfd");
  EXPECT_FAILS(ring_mapping::map(create_ring_file(2 * largest_ring).value()), errc::protocol,
               "impossible size");

  serve(url_, {.handshake_timeout = 1h});
  const descriptor socket = knock();
  send_shm_setup(socket.get(), shm_answer::ring, unsealed).value();
  wait_for_hang_up(socket);
  EXPECT_TRUE(serves(url_));
}

TEST_F(shm, a_reply_that_came_during_a_pause_beats_its_deadline) {
  serve(url_);
  loop paused;
  pending dialling(paused, connect(paused, url_));
  while (!dialling.done()) {
    loop_.poll();
    paused.poll();
  }
  connection client = dialling.wait().value();
  pending reply(paused, client.receive().timeout(50ms));
  while (!paused.arm()) paused.poll();

  connection server = run(listener_.accept()).value();
  ASSERT_OK(run(server.send("in time")));
  std::this_thread::sleep_for(60ms);
  EXPECT_OK(reply.wait());
}

TEST(shm_arena, cannot_be_changed_through_the_file_that_the_peer_gets) {
  const std::size_t page = page_size();
  const own_arena own = create_arena(page).value();
  const int file = own.file.get();
  const pages theirs = map_peer_arena(own.file).value();
  own.memory.bytes()[0] = std::byte{7};

  EXPECT_EQ(::mmap(nullptr, page, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), MAP_FAILED);
  EXPECT_NE(::mprotect(theirs.bytes().data(), page, PROT_READ | PROT_WRITE), 0);
  EXPECT_LT(::pwrite(file, "x", 1, 0), 0);
  EXPECT_NE(::ftruncate(file, 0), 0);
  EXPECT_NE(
      ::fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(page)),
      0);
  EXPECT_NE(::madvise(theirs.bytes().data(), page, MADV_REMOVE), 0);
  EXPECT_EQ(theirs.bytes()[0], std::byte{7});
}

TEST_F(shm, a_link_may_end_in_the_last_look_before_its_loop_sleeps) {
  loop other({.wait = wait_mode::spin});
  listener door = listen(other, unique_shm_url()).value();
  pending dialling(loop_, connect(loop_, door.address()));
  while (!dialling.done()) {
    other.poll();
    loop_.poll();
  }
  connection client = dialling.wait().value();
  const connection server = other.run(door.accept()).value();
  ASSERT_OK(client.try_send("wakes it"));
  while (server.stats().messages_received == 0) other.poll();
  // Only `arm` reads the ring from here on, and finds something each time.
  pending closing(loop_, client.close());
  loop_.poll();
  EXPECT_FALSE(other.arm());
  EXPECT_OK(closing.wait());
  EXPECT_FALSE(other.arm());
  ASSERT_FALSE(server.is_open());
  while (other.poll() || !other.arm()) continue;
}

}  // namespace
}  // namespace rdmio::test
