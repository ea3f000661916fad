#include "faults/fixture.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "support/pattern.hpp"

namespace rdmio::test {
namespace {

constexpr std::size_t busy_size = 20'000;

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr) throw std::runtime_error("run this only through scripts/lab --peer");
  return value;
}

/// Both programs get their commands only when both have started, which can take seconds. An end
/// that gave up in between could still tell the other.
std::string at_once(const std::string& for_ip, const std::string& for_tc) {
  return "set -e; cd $(mktemp -d); mkfifo ip tc; ip -batch ip & ip=$!; tc -batch tc & tc=$!; "
         "{ printf %s '" +
         for_ip + "' >&3; printf %s '" + for_tc + "' >&4; } 3>ip 4>tc; wait $ip; wait $tc";
}

task<result<void>> keep_sending(loop& owner, connection& peer) {
  for (std::size_t i = 0;; ++i) {
    const std::string bytes = pattern(busy_size, i);
    auto step = co_await peer.send(bytes);
    if (step) step = co_await owner.sleep(50ms);
    if (!step) co_return step;
  }
}

task<result<void>> keep_checking(connection& peer) {
  for (std::size_t i = 0;; ++i) {
    const auto reply = co_await peer.receive();
    if (!reply) co_return std::unexpected(reply.error());
    EXPECT_TRUE(is_pattern(reply->text(), busy_size, i)) << "reply " << i;
  }
}

}  // namespace

fabric fabric::roce() {
  return {"rxe", "rxe0", variable("ROCE_LINK"), variable("ROCE_ADDR"), variable("PEER_ROCE_ADDR")};
}

fabric fabric::iwarp() {
  return {"siw", "siw0", variable("IWARP_LINK"), variable("IWARP_ADDR"),
          variable("PEER_IWARP_ADDR")};
}

void PrintTo(const fabric& printed, std::ostream* out) { *out << printed.driver; }

job::job(guest where, const std::string& command) {
  static std::array<int, 2> counts{};
  stem_ = variable("LAB_SHARED") + (where == guest::main ? "/main-" : "/peer-") +
          std::to_string(counts.at(static_cast<std::size_t>(where))++);
  std::ofstream(stem_) << command;
  if (std::rename(stem_.c_str(), (stem_ + ".command").c_str()) != 0)
    throw std::runtime_error("cannot write " + stem_);
}

std::string job::output() const {
  std::ostringstream text;
  text << std::ifstream(stem_ + ".output").rdbuf();
  return text.str();
}

std::optional<std::string> job::line(const std::string& word) const {
  std::istringstream lines(output());
  for (std::string text; std::getline(lines, text) && !lines.eof();) {
    if (text.starts_with(word + " ")) return text.substr(word.size() + 1);
  }
  return std::nullopt;
}

std::optional<result<void>> job::outcome(const std::string& word) const {
  const auto text = line(word);
  if (!text) return std::nullopt;
  std::size_t digits = 0;
  const int kind = std::stoi(*text, &digits);
  if (kind == 0) return result<void>();
  return std::unexpected(error(static_cast<errc>(kind), text->substr(digits + 1)));
}

void fault_test::TearDown() {
  undo_changes();
  run_all(server_kills_);
}

void fault_test::undo_changes() { run_all(std::exchange(undo_, {})); }

void fault_test::run_all(const commands& all) {
  std::vector<job> jobs;
  jobs.reserve(all.size());
  for (const auto& [where, command] : all) jobs.emplace_back(where, command);
  for (const job& started : jobs) finish(started);
}

void fault_test::run_for(duration time) { loop_.run(loop_.sleep(time)).value(); }

bool fault_test::run_until(const std::function<bool()>& done, duration limit) {
  for (const time_point deadline = loop_.now() + limit; !done(); run_for(40ms)) {
    if (loop_.now() > deadline) return false;
  }
  return true;
}

void fault_test::finish(const job& started) {
  run_until([&] { return started.line("status").has_value(); }, 2 * patience);
  if (started.line("status") != "0")
    throw std::runtime_error("a command has failed or hangs: " + started.output());
}

void fault_test::change(guest where, const std::string& command, const std::string& undo) {
  shell(where, command);
  undo_.emplace_back(where, undo);
}

std::string fault_test::set_loss(const fabric& lossy, const std::string& share) {
  return "qdisc change dev " + lossy.link + " root netem limit 100000 loss " + share;
}

// netem drops what leaves this guest, and a rule ahead of the local table what arrives.
void fault_test::cut(const std::vector<fabric>& links) {
  std::string block_input = "rule add priority 2 table local\nrule delete priority 0\n";
  std::string free_input = "rule add priority 0 table local\nrule delete priority 2\n";
  std::string block_output;
  std::string free_output;
  for (const fabric& each : links) {
    block_input += "rule add priority 1 iif " + each.link + " blackhole\n";
    free_input += "rule delete priority 1\n";
    block_output += set_loss(each, "100%") + "\n";
    free_output += set_loss(each, "0%") + "\n";
  }
  change(guest::main, at_once(block_input, block_output), at_once(free_input, free_output));
}

std::string fault_test::peer_program(const std::string& options) {
  return "'" FAULT_PEER "' " + options;
}

fault_test::server fault_test::serve(guest where, const std::vector<std::string>& urls,
                                     const std::string& options) {
  std::string command = peer_program(options) + " serve";
  for (const std::string& url : urls) command += " '" + url + "'";
  const job started(where, command);
  run_until([&] { return started.line("serving") || started.line("status"); });
  const auto id = started.line("serving");
  if (!id) throw std::runtime_error("the server did not start: " + started.output());
  // This also fails the test if the server has crashed.
  server_kills_.emplace_back(where, "kill -KILL " + *id);
  return {started, *id};
}

std::string fault_test::new_port() {
  static int last = 7000;
  return ":" + std::to_string(++last);
}

connection fault_test::open(const std::string& url, const std::string& name) {
  return finish(connect(loop_, url, {.greeting = name})).value();
}

result<void> fault_test::exchange_all_sizes(connection& peer) {
  return finish(
      exchange(peer, {0, 1, 1000, 1024, 1025, 1500, 2048, 4096, 4097, 9000, 65'536, 300'000}));
}

task<std::vector<result<void>>> fault_test::keep_busy(connection& peer) {
  const auto ends = co_await when_all(keep_sending(loop_, peer), keep_checking(peer));
  std::vector<result<void>> both;
  both.push_back(std::get<0>(ends));
  both.push_back(std::get<1>(ends));
  co_return both;
}

}  // namespace rdmio::test
