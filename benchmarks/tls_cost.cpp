// What encryption costs. On TCP it stands beside a plain OpenSSL program on blocking sockets, with
// the same key and cipher, and a thread for each end. On a simulated card it stands beside the bare
// cipher: that is processor time for both ends and the simulator together, and no card's figure.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include <rdmio/rdmio.hpp>
#include <rdmio/sim.hpp>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <future>
#include <vector>

namespace {

using namespace rdmio;
using std::chrono::steady_clock;

constexpr int rounds = 5;
constexpr std::size_t mib = std::size_t{1} << 20;

std::array<unsigned char, 32> key;
std::array<char, 65> key_text;

void must(bool worked, const char* what) {
  if (!worked) throw std::runtime_error(std::string(what) + " has failed");
}

double seconds_since(steady_clock::time_point start) {
  return std::chrono::duration<double>(steady_clock::now() - start).count();
}

double median(std::vector<double> all) {
  std::ranges::sort(all);
  return all[all.size() / 2];
}

/// It owns the socket.
std::shared_ptr<SSL> shake_hands(int socket, bool is_client) {
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // As rdmio within a host.
  ::setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
  const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX_set_ciphersuites(context.get(), "TLS_AES_128_GCM_SHA256");
  SSL_CTX_set_read_ahead(context.get(), 1);
  std::shared_ptr<SSL> ssl(SSL_new(context.get()), SSL_free);
  BIO* const bio = BIO_new_socket(socket, BIO_CLOSE);
  SSL_set_bio(ssl.get(), bio, bio);
  static constexpr auto give_key = [](SSL*, const char*, unsigned char* into, unsigned) {
    return static_cast<unsigned>(std::ranges::copy(key, into).out - into);
  };
  SSL_set_psk_server_callback(ssl.get(), give_key);
  SSL_set_psk_client_callback(
      ssl.get(), [](SSL*, const char*, char* name, unsigned most, unsigned char* into, unsigned) {
        OPENSSL_strlcpy(name, "client", most);
        return give_key(nullptr, nullptr, into, 0);
      });
  must((is_client ? SSL_connect(ssl.get()) : SSL_accept(ssl.get())) == 1, "the handshake");
  return ssl;
}

/// Each of these two gives messages per second.
double with_openssl(std::size_t size, std::size_t count) {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int door = ::socket(AF_INET, SOCK_STREAM, 0);
  const int near = ::socket(AF_INET, SOCK_STREAM, 0);
  must(::bind(door, generic, length) == 0 && ::listen(door, 1) == 0 &&
           ::getsockname(door, generic, &length) == 0 && ::connect(near, generic, length) == 0,
       "connecting");
  auto receiving = std::async(std::launch::async, [=] {
    const auto ssl = shake_hands(::accept(door, nullptr, nullptr), false);
    ::close(door);
    std::vector<char> room(size);
    for (std::size_t at = 0, got = 0; at < size * count; at += got)
      must(SSL_read_ex(ssl.get(), &room[at % size], size - at % size, &got) == 1, "SSL_read");
  });
  const auto ssl = shake_hands(near, true);
  const std::vector<char> bytes(size);
  const auto start = steady_clock::now();
  for (std::size_t i = 0, taken = 0; i < count; ++i)
    must(SSL_write_ex(ssl.get(), bytes.data(), size, &taken) == 1, "SSL_write");
  receiving.get();
  return static_cast<double>(count) / seconds_since(start);
}

task<> send_all(connection& to, memory_view bytes, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) (co_await to.send(bytes)).value();
}

task<> receive_all(connection& from, memory_view room, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) (co_await from.receive_into(room)).value();
}

double with_rdmio(std::size_t size, std::size_t count) {
  const connection_options keyed{.psk = key_text.data()};
  loop near;
  loop far;
  listener door = listen(far, "tcp://127.0.0.1:0", {.connection = keyed}).value();
  const std::string url = door.address();
  auto receiving = std::async(std::launch::async, [&] {
    connection server = far.run(door.accept()).value();
    buffer room = far.allocate(size).value();
    far.run(receive_all(server, room, count));
  });
  connection client = near.run(connect(near, url, {.connection = keyed})).value();
  const buffer bytes = near.allocate(size).value();
  const auto start = steady_clock::now();
  near.run(send_all(client, bytes, count));
  static_cast<void>(near.run(client.closed()));
  receiving.get();
  return static_cast<double>(count) / seconds_since(start);
}

bool compare_on_tcp(const char* name, std::size_t size, std::size_t count, double target) {
  std::vector<double> theirs;
  std::vector<double> ours;
  std::vector<double> ratios;
  for (int round = 0; round < rounds; ++round) {
    theirs.push_back(with_openssl(size, count));
    ours.push_back(with_rdmio(size, count * static_cast<std::size_t>(std::max(target, 1.0))));
    ratios.push_back(ours.back() / theirs.back());
  }
  std::printf("TCP, %-6s rdmio %9.0f/s, OpenSSL %8.0f/s: %5.2f times (%.2f to %.2f), target %.1f\n",
              name, median(ours), median(theirs), median(ratios), std::ranges::min(ratios),
              std::ranges::max(ratios), target);
  return median(ratios) >= target;
}

/// Each of these two gives GB for a second of processor time.
template <class Work>
double rate_of(std::size_t bytes, Work work) {
  std::vector<double> rates;
  for (int round = 0; round < rounds; ++round) {
    const std::clock_t start = std::clock();
    work();
    rates.push_back(static_cast<double>(bytes) / 1e9 * CLOCKS_PER_SEC /
                    static_cast<double>(std::clock() - start));
  }
  return median(rates);
}

double on_simulated_card(const connection_options& options) {
  constexpr std::size_t count = 128;
  sim::fabric cards(sim::profile::connectx());
  loop both({.clock = &cards.clock(), .worker_threads = 0});
  listener door = listen(both, "rdma://192.0.2.1:0", {.connection = options}).value();
  connection client = both.run(connect(both, door.address(), {.connection = options})).value();
  connection server = both.run(door.accept()).value();
  const buffer bytes = both.allocate(mib).value();
  buffer room = both.allocate(mib).value();
  return rate_of(count * mib, [&] {
    both.spawn(send_all(client, bytes, count));
    both.run(receive_all(server, room, count));
    both.run(client.flush()).value();
  });
}

/// As `openssl speed -evp aes-128-gcm -bytes 16384`.
double bare_cipher() {
  constexpr int size = 16 << 10;
  constexpr std::size_t count = 16 << 10;
  const std::shared_ptr<EVP_CIPHER_CTX> cipher(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  std::vector<unsigned char> bytes(size);
  return rate_of(count * size, [&] {
    EVP_EncryptInit(cipher.get(), EVP_aes_128_gcm(), key.data(), key.data());
    int made = 0;
    for (std::size_t i = 0; i < count; ++i)
      EVP_EncryptUpdate(cipher.get(), bytes.data(), &made, bytes.data(), size);
  });
}

}  // namespace

int main() try {
  must(RAND_bytes(key.data(), key.size()) == 1, "RAND_bytes");
  OPENSSL_buf2hexstr_ex(key_text.data(), key_text.size(), nullptr, key.data(), key.size(), '\0');
  const bool large = compare_on_tcp("1 MiB", mib, 1000, 0.9);
  const bool small = compare_on_tcp("64 B", 64, 200'000, 10);
  std::printf("GB for each second of processor time, with 1 MiB messages on a simulated card:\n");
  std::printf("  no credentials  %6.2f\n", on_simulated_card({}));
  std::printf("  encrypt=false   %6.2f\n",
              on_simulated_card({.psk = key_text.data(), .encrypt = false}));
  std::printf("  encrypted       %6.2f\n", on_simulated_card({.psk = key_text.data()}));
  std::printf("  AES-128-GCM     %6.2f, and half of that for both ends\n", bare_cipher());
  return large && small ? 0 : 1;
} catch (const std::exception& thrown) {
  std::fprintf(stderr, "tls_cost: %s\n", thrown.what());
  return 2;
}
