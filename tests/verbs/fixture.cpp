#include "verbs/fixture.hpp"

#include <fcntl.h>
#include <netdb.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <stdexcept>
#include <thread>

namespace rdmio::test {

testing::AssertionResult is_error(const error* failure, errc kind, std::string_view words) {
  if (failure == nullptr) return testing::AssertionFailure() << "it succeeded";
  if (*failure == kind && failure->message().contains(words)) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "it gave [" << failure->code().message() << "] " << failure->message();
}

void wait_until(std::string_view what, const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("gave up waiting for " + std::string(what));
    }
    // Spinning would starve the kernel threads of the software drivers.
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

bool is_readable(int fd) {
  pollfd entry{.fd = fd, .events = POLLIN, .revents = 0};
  return poll(&entry, 1, 0) == 1;
}

bool is_non_blocking_and_close_on_exec(int fd) {
  const int status = fcntl(fd, F_GETFL);
  return status >= 0 && (status & O_NONBLOCK) != 0 && fcntl(fd, F_GETFD) == FD_CLOEXEC;
}

ibv_wc next_completion(const verbs::completion_queue& queue) {
  ibv_wc completion{};
  wait_until("a completion", [&] { return must(queue.poll({&completion, 1})) == 1; });
  return completion;
}

ibv_wc next_success(const verbs::completion_queue& queue, std::uint64_t id) {
  const ibv_wc completion = next_completion(queue);
  if (completion.wr_id == id && completion.status == IBV_WC_SUCCESS) return completion;
  throw std::runtime_error("waited for request " + std::to_string(id) + ", but request " +
                           std::to_string(completion.wr_id) + " ended with " +
                           std::string(verbs::name_of(completion.status)));
}

verbs::cm_event next_event(const verbs::cm_channel& channel, rdma_cm_event_type type) {
  std::optional<verbs::cm_event> event;
  wait_until(verbs::name_of(type), [&] {
    event = must(channel.next_event());
    return event && event->type != RDMA_CM_EVENT_TIMEWAIT_EXIT;
  });
  if (event->type == type) return std::move(*event);
  throw std::runtime_error("waited for " + std::string(verbs::name_of(type)) + ", but got " +
                           std::string(verbs::name_of(event->type)) + " with status " +
                           std::to_string(event->status));
}

verbs::async_event next_event(const verbs::device& device, ibv_event_type type) {
  std::optional<verbs::async_event> event;
  wait_until(verbs::name_of(type), [&] {
    event = must(device.next_event());
    return event && event->type == type;
  });
  return *event;
}

sockaddr_storage socket_address(const std::string& host) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) {
    throw std::invalid_argument(host + " is not an IP address");
  }
  sockaddr_storage address{};
  std::memcpy(&address, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return address;
}

std::string host_of(const sockaddr_storage& address) {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(raw(address), sizeof address, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

std::uint16_t port_of(const sockaddr_storage& address) {
  sockaddr_in start{};  // Both IP families keep the port in the same place.
  std::memcpy(&start, &address, sizeof start);
  return ntohs(start.sin_port);
}

void endpoint::prepare(verbs::device opened) {
  device = std::move(opened);
  domain = must(verbs::protection_domain::create(device));
  wakeups = must(verbs::completion_channel::create(device));
  completions = must(verbs::completion_queue::create(device, {.channel = &wakeups}));
  const bool has_atomics = must(device.query()).atomic_cap != IBV_ATOMIC_NONE;
  const unsigned access = has_atomics ? remote_access | IBV_ACCESS_REMOTE_ATOMIC : remote_access;
  region = must(verbs::memory_region::create(domain, memory, access));
}

void endpoint::prepare_on_id(verbs::queue_pair_options options) {
  prepare(must(verbs::device::borrow(id)));
  options.send_completions = &completions;
  pair = must(verbs::queue_pair::create(id, domain, options));
}

ibv_sge endpoint::put(std::size_t offset, std::string_view text) {
  std::memcpy(&memory.at(offset), text.data(), text.size());
  return region.slice(offset, static_cast<std::uint32_t>(text.size()));
}

std::string endpoint::text(std::size_t offset, std::size_t size) const {
  return {reinterpret_cast<const char*>(&memory.at(offset)), size};
}

void device_test::listen() {
  server_.channel = must(verbs::cm_channel::create());
  listener_ = must(verbs::cm_id::create(server_.channel, listener_tag));
  must(listener_.bind(raw(socket_address(GetParam().address))));
  must(listener_.listen(4));
}

void device_test::resolve(const sockaddr_storage& address) {
  client_.channel = must(verbs::cm_channel::create());
  client_.id = must(verbs::cm_id::create(client_.channel, client_tag));
  must(client_.id.resolve_address(raw(address), patience));
  next_event(client_.channel, RDMA_CM_EVENT_ADDR_RESOLVED);
  must(client_.id.resolve_route(patience));
  next_event(client_.channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

verbs::cm_event device_test::request(std::span<const std::byte> private_data,
                                     const verbs::queue_pair_options& options) {
  listen();
  resolve(listener_.local_address());
  client_.prepare_on_id(options);
  must(client_.id.connect({}, private_data));
  auto event = next_event(server_.channel, RDMA_CM_EVENT_CONNECT_REQUEST);
  server_.id = std::move(event.new_id);
  return event;
}

verbs::cm_event device_test::establish(std::span<const std::byte> private_data) {
  must(server_.id.accept({}, private_data));
  auto event = next_event(client_.channel, RDMA_CM_EVENT_ESTABLISHED);
  next_event(server_.channel, RDMA_CM_EVENT_ESTABLISHED);
  return event;
}

void device_test::connect(const verbs::queue_pair_options& options) {
  request({}, options);
  server_.prepare_on_id(options);
  establish();
}

std::string device_test::deliver(std::string_view text) {
  must(server_.pair.receive(1, server_.region.slice(0, 256)));
  must(client_.pair.send(2, client_.put(0, text)));
  const ibv_wc received = next_success(server_.completions, 1);
  next_success(client_.completions, 2);
  return server_.text(0, received.byte_len);
}

std::string device_name(const testing::TestParamInfo<test_device>& info) {
  std::string name = info.param.name;
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

}  // namespace rdmio::test
