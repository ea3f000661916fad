// examples/replicated_store.cpp, whose replicas are restarted and killed under load.

#include <rdmio/rpc.hpp>

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <optional>
#include <thread>

#include "cli/fixture.hpp"

namespace rdmio::test {
namespace {

using namespace std::chrono_literals;

/// Clients on a thread of their own. Each writes ever higher numbers to its key and reads them
/// back.
class load {
 public:
  explicit load(const words& urls) : thread_([this, urls] { run(urls); }) {}
  ~load() { stopping_ = true; }

  /// Returns once each client has had a few more writes acknowledged and read back.
  void go_on() const {
    for (const auto& rounds : rounds_) {
      const int wanted = rounds + 4;
      wait_until("the clients", [&] { return rounds >= wanted; });
    }
  }

  std::atomic<int> failed = 0;
  std::atomic<int> wrong = 0;

 private:
  /// Some are large enough to go without a copy.
  static std::string value_of(int number) {
    return std::to_string(number) + std::string(number % 4 == 0 ? 150'000 : 10, '.');
  }

  task<> write_and_read(loop& home, words urls, std::size_t client) {
    std::ranges::rotate(urls, urls.begin() + static_cast<std::ptrdiff_t>(client));
    rpc::client writer(home, urls);
    std::ranges::reverse(urls);
    rpc::client reader(home, urls);
    const std::string key = "key" + std::to_string(client);
    for (int number = 1; !stopping_; ++number) {
      const auto stored = co_await writer.call("put", key, "=", value_of(number)).timeout(patience);
      if (!note(stored)) continue;
      const auto got = co_await reader.call("get", key).timeout(patience);
      if (!note(got)) continue;
      // A write that failed may yet take effect.
      const int found = std::stoi(std::string(got->text()));
      wrong += got->text() != value_of(found) || (found != number && failed == 0) ? 1 : 0;
      ++rounds_.at(client);
    }
  }

  bool note(const result<rpc::payload>& outcome) {
    if (!outcome && failed++ == 0) std::cout << "the first failure: " << outcome.error() << '\n';
    return outcome.has_value();
  }

  void run(const words& urls) {
    loop home({.wait = wait_mode::sleep});
    for (std::size_t client = 0; client < rounds_.size(); ++client)
      home.spawn(write_and_read(home, urls, client));
    home.run();
  }

  std::array<std::atomic<int>, 3> rounds_{};
  std::atomic<bool> stopping_ = false;
  std::jthread thread_;
};

class replicated_store : public on_endpoint {
 public:
  ~replicated_store() override { std::filesystem::remove_all(folder_); }

 protected:
  replicated_store() {
    std::filesystem::create_directory(folder_);
    // Below the ports that the system hands out, so that none is taken while its replica is down.
    for (int port = 20'000 + ::getpid() % 1000 * 10; urls_.size() < 3; ++port) {
      const std::string next = url().starts_with("shm")
                                   ? url() + '-' + std::to_string(port)
                                   : url().substr(0, url().rfind(':') + 1) + std::to_string(port);
      if (listen(loop_, next)) urls_.push_back(next);
    }
    for (const std::size_t number : {0, 1, 2}) start(number);
  }

  words command(words all) const {
    all.insert(all.begin(), RDMIO_EXAMPLES "/replicated_store");
    all.insert(all.end(), urls_.begin(), urls_.end());
    return all;
  }

  void start(std::size_t number) {
    // A driver may keep the port for a moment.
    wait_until("the port", [&] { return listen(loop_, urls_[number]).has_value(); });
    const std::string name = std::to_string(number);
    replicas_.at(number).emplace(command({"serve", folder_ / name, name})).address();
  }

  outcome end(std::size_t number, int signal) {
    const process& replica = replicas_.at(number).value();
    replica.signal(signal);
    return replica.wait();
  }

  loop loop_;
  std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / ("rdmio-store-" + std::to_string(::getpid()));
  words urls_;
  std::array<std::optional<process>, 3> replicas_;
};

TEST_P(replicated_store, fails_no_request_while_each_replica_is_restarted) {
  const load clients(urls_);
  for (const std::size_t number : {0, 1, 2}) {
    clients.go_on();
    EXPECT_TRUE(succeeded(end(number, SIGTERM)));
    clients.go_on();
    start(number);
  }
  clients.go_on();
  EXPECT_EQ(clients.failed, 0);
  EXPECT_EQ(clients.wrong, 0);
}

TEST_P(replicated_store, loses_no_acknowledged_write_while_each_replica_is_killed) {
  const load clients(urls_);
  rpc::client store(loop_, urls_);
  std::vector<std::string> acknowledged;
  int written = 0;
  const auto write_until = [&](std::size_t count) {
    wait_until("a write", [&] {
      const std::string key = std::to_string(++written);
      if (loop_.run(store.call("put", key, "=", key).timeout(patience)))
        acknowledged.push_back(key);
      return acknowledged.size() >= count;
    });
  };
  for (const std::size_t number : {0, 1, 2}) {
    write_until(acknowledged.size() + 5);
    EXPECT_EQ(end(number, SIGKILL).status, 128 + SIGKILL);
    write_until(acknowledged.size() + 5);
    clients.go_on();
    start(number);
  }
  EXPECT_EQ(clients.wrong, 0);

  // From their logs alone, and with one of them down.
  for (const std::size_t number : {0, 1, 2}) end(number, SIGKILL);
  for (const std::size_t number : {1, 2}) start(number);
  rpc::client reader(loop_, urls_);
  for (const std::string& key : acknowledged)
    EXPECT_EQ(loop_.run(reader.call("get", key).timeout(patience)).value().text(), key);
  EXPECT_TRUE(succeeded(run(command({"put", "colour=green"}))));
  EXPECT_TRUE(succeeded(run(command({"get", "colour"})), "green\n"));
  EXPECT_TRUE(run(command({"get", "shape"})).err.contains("no such key"));
}

INSTANTIATE_ON_ENDPOINTS(replicated_store);

}  // namespace
}  // namespace rdmio::test
