// A key-value store on three replicas, any one of which may be down.
//   replicated_store serve FILE NUMBER URL URL URL    runs replica 0, 1 or 2, until SIGTERM
//   replicated_store put KEY=VALUE URL URL URL
//   replicated_store get KEY URL URL URL
//
// A write succeeds once two replicas have it on disk. A read asks two, and so meets one of those.

#include <rdmio/rpc.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>
#include <random>
#include <ranges>

using namespace std::chrono_literals;
using rdmio::result;
using rdmio::task;
namespace rpc = rdmio::rpc;

enum class store_error { no_such_key = 1, no_quorum };

// A record is this, its key and its value: in memory, in the log and between replicas.
struct header {
  std::uint64_t version = 0;
  std::uint32_t key_size = 0;
  std::uint32_t value_size = 0;

  std::size_t value_offset() const { return sizeof(header) + key_size; }
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(this, 1)); }
};

header header_of(std::string_view record) {
  header found;
  record.copy(reinterpret_cast<char*>(&found), sizeof found);
  return found;
}

bool is_whole(std::string_view record) {
  const header head = header_of(record);
  return record.size() == head.value_offset() + head.value_size;
}

// One replica's own records.
class table {
 public:
  struct record {
    header head;
    rdmio::buffer bytes;
  };

  table(rdmio::loop& loop, const char* path)
      : loop_(loop), log_(::open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)) {
    std::ifstream file(path, std::ios::binary);
    const std::string old(std::istreambuf_iterator<char>(file), {});
    for (std::string_view rest = old;; rest = std::string_view(old).substr(end_)) {
      const header head = header_of(rest);
      const std::string_view next = rest.substr(0, head.value_offset() + head.value_size);
      if (!is_whole(next)) break;
      remember(next);
      end_ += next.size();
    }
    // A crash may have left half a record.
    if (log_ < 0 || ::ftruncate(log_, static_cast<off_t>(end_)) != 0)
      throw std::system_error(errno, std::generic_category(), path);
  }
  table(const table&) = delete;
  ~table() { ::close(log_); }

  std::shared_ptr<const record> find(std::string_view key) const {
    const auto found = records_.find(key);
    return found != records_.end() ? found->second : nullptr;
  }

  task<result<>> store(std::string_view bytes) {
    if (!is_whole(bytes)) co_return std::unexpected(rdmio::errc::invalid_argument);
    const rdmio::permit turn = (co_await appending_.acquire()).value();
    const auto append = [&]() -> result<> {
      errno = ENOSPC;  // for a short write
      if (::pwrite(log_, bytes.data(), bytes.size(), static_cast<off_t>(end_)) ==
              std::ssize(bytes) &&
          ::fsync(log_) == 0)
        return {};
      return std::unexpected(rdmio::error::from_errno(errno, "cannot write the log"));
    };
    (co_await loop_.offload(append)).value();
    end_ += bytes.size();
    remember(bytes);
    co_return {};
  }

 private:
  void remember(std::string_view bytes) {
    const header head = header_of(bytes);
    const std::string_view key = bytes.substr(sizeof head, head.key_size);
    if (const auto known = find(key); known && known->head.version >= head.version) return;
    auto made = std::make_shared<record>(head, loop_.allocate_for_overwrite(bytes.size()).value());
    std::memcpy(made->bytes.data(), bytes.data(), bytes.size());
    records_[std::string(key)] = std::move(made);
  }

  rdmio::loop& loop_;
  int log_;
  std::size_t end_ = 0;
  rdmio::semaphore appending_{1};
  std::map<std::string, std::shared_ptr<const record>, std::less<>> records_;
};

class replica {
 public:
  replica(rdmio::loop& loop, const char* path, std::size_t number,
          std::span<const std::string> urls)
      : table_(loop, path) {
    const rpc::client_options patient{.wait_for_server = true, .longest_pause = 200ms};
    for (const std::size_t step : {1, 2})
      others_.emplace_back(loop, urls[(number + step) % 3], patient);
  }

  // These two are for clients, which may ask any replica.
  task<result<rpc::reply>> get(std::string_view key) {
    (co_await catch_up(key)).value();
    if (const auto found = table_.find(key)) co_return lend(found, found->head.value_offset());
    co_return std::unexpected(rdmio::error::application(store_error::no_such_key, "no such key"));
  }

  task<result<rpc::reply>> put(std::string_view text) {
    const std::string_view key = text.substr(0, text.find('='));
    if (key.size() == text.size()) co_return std::unexpected(rdmio::errc::invalid_argument);
    const std::string_view value = text.substr(key.size() + 1);
    (co_await catch_up(key)).value();
    clock_ = std::max(clock_, version_of(key) >> 24) + 1;
    const header head{clock_ << 24 | tie_breaker_, static_cast<std::uint32_t>(key.size()),
                      static_cast<std::uint32_t>(value.size())};
    std::string record(reinterpret_cast<const char*>(&head), sizeof head);
    record.append(key).append(value);

    std::vector<task<result<>>> writes;
    writes.push_back(table_.store(record));
    for (rpc::client& other : others_) writes.push_back(store_at(other, record));
    const auto stored = co_await rdmio::when_quorum(2, std::move(writes));
    if (!stored) co_return no_quorum(stored.failed.front().result);
    co_return {};
  }

  // These two are for the other replicas.
  task<result<rpc::reply>> store(std::string_view record) {
    (co_await table_.store(record)).value();
    co_return {};
  }

  task<result<rpc::reply>> newer_than(std::string_view asked) {
    const auto found = table_.find(asked.substr(sizeof(header)));
    if (found && found->head.version > header_of(asked).version) co_return lend(found, 0);
    co_return {};
  }

 private:
  // The record goes out from where it is, and outlasts the send even if it is replaced.
  static rpc::reply lend(const std::shared_ptr<const table::record>& kept, std::size_t from) {
    rpc::reply answer;
    answer.append(rdmio::memory_view(kept->bytes).view(from), kept);
    return answer;
  }

  static std::unexpected<rdmio::error> no_quorum(const rdmio::error& cause) {
    return std::unexpected(rdmio::error::application(store_error::no_quorum, cause.message()));
  }

  static task<result<>> store_at(rpc::client& other, std::string_view record) {
    (co_await other.call("store", record).timeout(peer_limit)).value();
    co_return {};
  }

  std::uint64_t version_of(std::string_view key) const {
    const auto found = table_.find(key);
    return found ? found->head.version : 0;
  }

  // With this replica, one other makes a quorum.
  task<result<>> catch_up(std::string_view key) {
    const header known{version_of(key)};
    const auto ask = [&](rpc::client& other) {
      return other.call("newer_than", known.bytes(), key).timeout(peer_limit);
    };
    const auto answers = co_await rdmio::when_quorum(1, others_ | std::views::transform(ask));
    if (!answers) co_return no_quorum(answers.failed.front().result);
    const rpc::payload& newer = *answers.succeeded.front().result;
    if (newer.empty()) co_return {};
    co_return co_await table_.store(newer.text());
  }

  static constexpr auto peer_limit = 20s;

  table table_;
  // So that no other replica, and no earlier life of this one, gives out the same version.
  std::uint64_t tie_breaker_ = std::random_device()() >> 8;
  std::uint64_t clock_ = 0;
  std::vector<rpc::client> others_;
};

void serve(rdmio::loop& loop, const char* path, std::size_t number,
           std::span<const std::string> urls) {
  rdmio::signal_set signals(loop, {SIGTERM, SIGINT});
  replica self(loop, path, number, urls);
  rpc::server server(loop);
  server.add("get", [&](rpc::request& asked) { return self.get(asked.body.text()); });
  server.add("put", [&](rpc::request& asked) { return self.put(asked.body.text()); });
  server.add("store", [&](rpc::request& asked) { return self.store(asked.body.text()); });
  server.add("newer_than", [&](rpc::request& asked) { return self.newer_than(asked.body.text()); });

  auto listener = rdmio::listen(loop, urls[number]).value();
  std::cout << "listening on " << listener.address() << '\n' << std::flush;
  loop.spawn(server.serve(listener));
  loop.run(signals.wait()).value();
  loop.run(server.drain()).value();
}

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  const bool serves = argc == 7 && words[1] == "serve" && std::stoul(words[3]) < 3;
  if (!serves && (argc != 6 || (words[1] != "put" && words[1] != "get")))
    throw std::invalid_argument("give serve FILE NUMBER, put KEY=VALUE or get KEY, and three URLs");
  const std::vector<std::string> urls(words.end() - 3, words.end());
  rdmio::loop loop;
  if (serves) {
    serve(loop, argv[2], std::stoul(words[3]), urls);
  } else {
    rpc::client store(loop, urls);
    const rpc::payload answer = loop.run(store.call(words[1], words[2]).timeout(1min)).value();
    std::cout << answer.text() << '\n';
    loop.run(store.close()).value();
  }
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
