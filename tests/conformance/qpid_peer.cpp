#include "conformance/qpid_peer.hpp"

#include <gtest/gtest.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace rdmio::test {
namespace {

constexpr std::uint32_t low_28_bits = 0x0fffffff;
constexpr std::uint32_t credit_only = 0x10000000;
constexpr std::chrono::seconds look_up_time(10);
constexpr verbs::connection_parameters endless_rnr{.rnr_retry_count = 7};

std::string number_bytes(std::uint32_t number, int size, bool big_endian) {
  std::string bytes;
  for (int i = 0; i < size; ++i) bytes += static_cast<char>(number >> (8 * i));
  if (big_endian) std::ranges::reverse(bytes);
  return bytes;
}

std::uint32_t number_in(std::string bytes, bool big_endian) {
  if (!big_endian) std::ranges::reverse(bytes);
  std::uint32_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<unsigned char>(byte);
  return number;
}

std::string first_eight(const std::vector<std::byte>& data) {
  return {reinterpret_cast<const char*>(data.data()), std::min<std::size_t>(data.size(), 8)};
}

}  // namespace

std::string qpid_peer::private_data_for(const terms& asked) {
  const bool big = asked.version != 0;
  return number_bytes(asked.size, 4, big) + number_bytes(asked.credit, 2, big) +
         number_bytes(asked.version, 2, big);
}

std::uint16_t qpid_peer::listen(const sockaddr* address, const terms& limits) {
  terms_ = limits;
  listener_ = verbs::cm_id::create(channel_).value();
  listener_.bind(address).value();
  listener_.listen(1).value();
  const sockaddr_storage bound = listener_.local_address();
  sockaddr_in either_family{};
  std::memcpy(&either_family, &bound, sizeof either_family);
  return ntohs(either_family.sin_port);
}

void qpid_peer::connect(const sockaddr* server, const terms& asked, std::string data) {
  terms_ = asked;
  request_data_ = std::move(data);
  id_ = verbs::cm_id::create(channel_).value();
  id_.resolve_address(server, look_up_time).value();
}

void qpid_peer::on_event(verbs::cm_event& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED: return id_.resolve_route(look_up_time).value();
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      make_queue_pair();
      if (posts_early) post_receives();
      return id_.connect(endless_rnr, std::as_bytes(std::span(request_data_))).value();
    case RDMA_CM_EVENT_CONNECT_REQUEST: return on_request(event);
    case RDMA_CM_EVENT_ESTABLISHED:
      if (!listener_) private_data = first_eight(event.private_data);
      established = true;
      return;
    case RDMA_CM_EVENT_REJECTED: rejected = true; return;
    case RDMA_CM_EVENT_DISCONNECTED: disconnected = true; return;
    default: EXPECT_EQ(event.type, RDMA_CM_EVENT_TIMEWAIT_EXIT);
  }
}

void qpid_peer::on_request(verbs::cm_event& request) {
  private_data = first_eight(request.private_data);
  ASSERT_EQ(private_data.size(), 8U);
  const unsigned version = number_in(private_data.substr(6), true);
  const terms asked{version, number_in(private_data.substr(0, 4), version != 0),
                    static_cast<std::uint16_t>(number_in(private_data.substr(4, 2), version != 0))};
  if (asked.size > terms_.size || asked.credit > terms_.credit)
    return request.new_id.reject().value();
  terms_ = asked;
  id_ = std::move(request.new_id);
  make_queue_pair();
  post_receives();
  id_.accept(endless_rnr, std::as_bytes(std::span(private_data))).value();
}

void qpid_peer::make_queue_pair() {
  credit_ = others_credit_ = terms_.credit;
  const auto device = verbs::device::borrow(id_).value();
  const auto domain = verbs::protection_domain::create(device).value();
  memory_.resize(std::size_t{receives + send_slots} * (terms_.size + 4));
  region_ = verbs::memory_region::create(domain, memory_, IBV_ACCESS_LOCAL_WRITE).value();
  completions_ =
      verbs::completion_queue::create(device, {.capacity = receives + send_slots}).value();
  pair_ =
      verbs::queue_pair::create(
          id_, domain,
          {.send_completions = &completions_, .send_depth = send_slots, .receive_depth = receives})
          .value();
}

/// The receives come first.
ibv_sge qpid_peer::slot(std::uint64_t number) const {
  return region_.slice(number * (terms_.size + 4), terms_.size + 4);
}

void qpid_peer::post_receives() {
  for (std::uint32_t number = 0; number < receives; ++number)
    pair_.receive(number, slot(number)).value();
}

void qpid_peer::send_raw(const std::string& bytes, std::optional<std::uint32_t> immediate) {
  const std::uint64_t number = receives + sends_posted_++ % send_slots;
  ibv_sge part = slot(number);
  part.length = static_cast<std::uint32_t>(bytes.size());
  std::memcpy(&memory_[number * (terms_.size + 4)], bytes.data(), bytes.size());
  // It fails if the other end has disconnected.
  static_cast<void>(immediate ? pair_.send_with_immediate(number, part, *immediate)
                              : pair_.send(number, part));
}

void qpid_peer::send_with_credit(const std::string& payload) {
  const std::uint32_t returned = std::exchange(owed_, 0);
  --credit_;
  others_credit_ += returned;
  if (terms_.version == 1) return send_raw(payload + number_bytes(returned, 4, true));
  if (payload.empty()) return send_raw("junk", returned | credit_only);
  send_raw(payload, returned > 0 ? std::optional(returned) : std::nullopt);
}

void qpid_peer::on_receive(const ibv_wc& done) {
  std::string payload(reinterpret_cast<const char*>(&memory_[done.wr_id * (terms_.size + 4)]),
                      done.byte_len);
  const auto immediate = verbs::immediate_of(done);
  std::uint32_t word = immediate.value_or(0);
  if (terms_.version == 1) {
    ASSERT_TRUE(payload.size() >= 4 && !immediate);
    word = number_in(payload.substr(payload.size() - 4), true);
    payload.resize(payload.size() - 4);
    EXPECT_EQ(word & ~low_28_bits, 0U);
  } else if ((word & credit_only) != 0) {
    EXPECT_EQ(std::exchange(payload, {}).size(), 4U);
  } else {
    EXPECT_TRUE(!payload.empty() && immediate != 0U);
  }
  const std::uint32_t returned = word & low_28_bits;
  EXPECT_GT(others_credit_--, returned > 0 ? 0U : 1U) << "it has sent without credit";
  EXPECT_LE(credit_ += returned, terms_.credit);
  EXPECT_LE(payload.size(), terms_.size);

  if (payload.empty()) {
    ++credit_only_sends_received;
    EXPECT_GT(returned, terms_.credit > 33 ? receives / 2 : 0);
  } else {
    if (echoes) outgoing.push_back(payload);
    received.push_back(std::move(payload));
  }
  if (pair_.receive(done.wr_id, slot(done.wr_id))) ++owed_;
}

void qpid_peer::poll() {
  while (auto event = channel_.next_event().value()) on_event(*event);
  if (!established) return;
  for (std::array<ibv_wc, 1> done{}; completions_.poll(done).value() > 0;) {
    if (done[0].wr_id >= receives) {
      ++sends_done_;
    } else if (done[0].status == IBV_WC_SUCCESS) {
      unread_.push_back(done[0]);
    }
  }
  for (; reads && !unread_.empty(); unread_.pop_front()) on_receive(unread_.front());

  const auto may_send = [&] {
    return sends_posted_ - sends_done_ < send_slots && credit_ > (owed_ > 0 ? 0U : 1U);
  };
  for (; !outgoing.empty() && may_send(); outgoing.pop_front()) send_with_credit(outgoing.front());
  if (owed_ > receives / 2 && may_send()) send_with_credit({});
}

}  // namespace rdmio::test
