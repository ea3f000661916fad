// A publish-subscribe broker with callbacks, fan-out and worker threads.
//   broker rdma://0.0.0.0:7471
//   broker rdma://broker-1:7471 subscribe news          prints each message
//   date | broker rdma://broker-1:7471 publish news     sends each line
//
// A client's greeting says what it is. A subscriber first gets one empty message, and then all that
// is published to its topic, in each publisher's order. Nobody ever waits for a subscriber: one
// that falls too far behind, or stalls for too long, is disconnected, so it never sees a gap.

#include <rdmio/rdmio.hpp>

#include <algorithm>
#include <iostream>
#include <latch>
#include <map>
#include <thread>
#include <vector>

constexpr std::size_t worker_count = 3;
constexpr std::size_t largest_message = std::size_t{1} << 20;
/// How far a subscriber may fall behind, beyond what its own window holds.
constexpr std::size_t largest_backlog = std::size_t{8} << 20;
/// On a quiet topic the backlog never fills, and a stalled subscriber would keep its buffers.
constexpr std::chrono::seconds longest_stall{10};
/// A pending send takes memory too, so each counts this much more than its size.
constexpr std::size_t cost_of_a_send = 512;
/// How many of a publisher's messages may be on their way to the workers.
constexpr int publisher_credit = 32;

constexpr std::string_view subscribe_word = "subscribe ";
constexpr std::string_view publish_word = "publish ";

// Each client is shared by its pending callbacks, and goes with the last of them.

struct subscriber {
  rdmio::connection peer;
  std::size_t backlog = 0;
};

struct publisher {
  rdmio::connection peer;
  std::string topic;
  /// A receive takes one for each worker, and each gives its own back once it has the message.
  int credit = publisher_credit * worker_count;
  bool receiving = false;
};

/// One thread, with its loop and the clients that the listener has given it.
class worker {
 public:
  explicit worker(std::span<worker* const> all) : all_(all) {}

  rdmio::loop& loop() { return loop_; }

  void run(rdmio::listener listener) {
    listener_ = std::move(listener);
    accept();
    loop_.run();
  }

 private:
  void accept() {
    listener_.accept().then([this](rdmio::result<rdmio::connection> peer) {
      const std::string greeting(peer.value().greeting());
      if (greeting.starts_with(subscribe_word)) {
        subscribe(std::move(*peer), greeting.substr(subscribe_word.size()));
      } else {
        receive(std::make_shared<publisher>(
            publisher{std::move(*peer), greeting.substr(publish_word.size())}));
      }
      accept();
    });
  }

  void subscribe(rdmio::connection peer, const std::string& topic) {
    const auto added = std::make_shared<subscriber>(subscriber{std::move(peer)});
    const auto entry = subscribers_.emplace(topic, added);
    send(added, {});
    added->peer.closed().then([this, entry](const rdmio::result<>&) { subscribers_.erase(entry); });
  }

  void receive(const std::shared_ptr<publisher>& from) {
    // Without credit we stop receiving, and the connection's window then stops the publisher.
    if (from->receiving || from->credit < static_cast<int>(worker_count)) return;
    from->receiving = true;
    from->peer.receive().then([this, from](rdmio::result<rdmio::message> message) {
      if (!message) return from->peer.close().then([from](const rdmio::result<>&) {});
      // The only copy: every send on every thread shares this buffer.
      loop_.acquire_for_overwrite(message->size())
          .then([this, from, held = std::move(*message)](rdmio::result<rdmio::buffer> room) {
            if (!room) return from->peer.abort();
            std::ranges::copy(held.bytes(), room->data());
            publish(from, rdmio::shared_buffer(std::move(*room)));
            from->receiving = false;
            receive(from);
          });
    });
  }

  void publish(const std::shared_ptr<publisher>& from, const rdmio::shared_buffer& content) {
    for (worker* const other : all_) {
      --from->credit;
      other->handle_.post([this, other, from = from, content]() mutable {
        other->fan_out(from->topic, content);
        // Moved, so that the connection is never destroyed on another thread.
        handle_.post([this, from = std::move(from)] {
          ++from->credit;
          receive(from);
        });
      });
    }
  }

  void fan_out(const std::string& topic, const rdmio::shared_buffer& content) {
    const auto [first, last] = subscribers_.equal_range(topic);
    for (auto next = first; next != last; ++next) send(next->second, content);
  }

  static void send(const std::shared_ptr<subscriber>& to, rdmio::shared_buffer content) {
    const std::size_t cost = content.size() + cost_of_a_send;
    if (to->backlog + cost > largest_backlog) return to->peer.abort();
    to->backlog += cost;
    to->peer.send(std::move(content))
        .timeout(longest_stall)
        .then([to, cost](const rdmio::result<>& sent) {
          to->backlog -= cost;
          if (!sent) to->peer.abort();
        });
  }

  std::span<worker* const> all_;
  rdmio::loop loop_;
  const rdmio::loop_handle handle_ = loop_.handle();
  rdmio::listener listener_;
  std::multimap<std::string, std::shared_ptr<subscriber>> subscribers_;
};

rdmio::verdict admit(const rdmio::connect_request& asking) {
  return asking.greeting.starts_with(subscribe_word) || asking.greeting.starts_with(publish_word)
             ? rdmio::verdict::accept()
             : rdmio::verdict::reject("greet with 'subscribe TOPIC' or 'publish TOPIC'");
}

/// Runs until the process is ended.
void run_broker(const char* url) {
  std::vector<worker*> all(worker_count);
  worker first(all);
  all[0] = &first;
  auto listener =
      rdmio::listen(first.loop(), url,
                    {.filter = admit, .connection = {.max_message_size = largest_message}})
          .value();

  std::latch ready(worker_count);
  std::vector<std::thread> threads;
  for (std::size_t number = 1; number < worker_count; ++number) {
    threads.emplace_back([&, number, share = listener.share()] {
      worker own(all);
      all[number] = &own;
      auto own_listener = rdmio::listen(own.loop(), share).value();
      ready.arrive_and_wait();
      own.run(std::move(own_listener));
    });
  }
  ready.arrive_and_wait();
  std::cout << "listening on " << listener.address() << '\n' << std::flush;
  first.run(std::move(listener));
}

void run_client(const char* url, const std::string& greeting) {
  rdmio::loop loop;
  auto broker = loop.run(rdmio::connect(loop, url, {.greeting = greeting})).value();
  if (greeting.starts_with(subscribe_word)) {
    loop.run(broker.receive()).value();
    std::cerr << "subscribed\n";
    for (;;) {
      const auto article = loop.run(broker.receive()).value();
      std::cout << rdmio::printable(article.text()) << '\n' << std::flush;
    }
  }
  for (std::string line; std::getline(std::cin, line);) loop.run(broker.send(line)).value();
  loop.run(broker.close()).value();
}

int main(int argc, char** argv) try {
  if (argc > 3) {
    run_client(argv[1], std::string(argv[2]) + ' ' + argv[3]);
  } else {
    run_broker(argc > 1 ? argv[1] : "auto://127.0.0.1:7471");
  }
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
