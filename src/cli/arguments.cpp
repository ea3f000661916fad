#include "cli/arguments.hpp"

#include <CLI/CLI.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/bench/workloads.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

constexpr const char* main_notes = R"(URLs:
  rdma://host:port   RDMA: InfiniBand, RoCE or iWARP
  verbs://host:port  the same without rdma_cm, set up over TCP
  qpid://host:port   Apache Qpid's RDMA wire
  shm://name         shared memory on one host
  tcp://host:port    plain TCP
  auto://host:port   the best of these that both ends can use; host:port alone means the same
  Options go in the query, as in 'rdma://host:7471?device=mlx5_0&peer_timeout=2s'.
  So do credentials, which authenticate and encrypt: psk_file, or cert_file, key_file and ca_file.

Examples:
  rdmio doctor
  rdmio serve rdma://0.0.0.0:7471
  rdmio ping rdma://storage-7:7471 --size 1M
  rdmio bench latency rdma://storage-7:7471
  rdmio verify rdma://storage-7:7471
  tar c data | rdmio pipe storage-7:7472

Exit status: 0 done, 1 failed, 2 bad usage. `rdmio COMMAND --help` says more.)";

constexpr const char* devices_notes = R"(Examples:
  rdmio devices
  rdmio devices --json | jq -r '.[].name')";

constexpr const char* doctor_notes =
    R"(Each finding comes with the command that fixes it. The doctor itself changes nothing. It exits
with 1 if it finds a problem; a host without an RDMA device only gets a warning. It opens each GPU
for a moment, unless CUDA_VISIBLE_DEVICES hides it.

Examples:
  rdmio doctor
  rdmio doctor storage-7:7471
  rdmio doctor rdma://storage-7:7471 --timeout 2s
  rdmio doctor --listen ':7471?cert_file=node.pem&key_file=node.key')";

constexpr const char* keygen_notes =
    R"(Only its owner can read the file, which must not exist yet. Copy it to each end.

Examples:
  rdmio keygen cluster.key
  rdmio serve 'auto://0.0.0.0:7471?psk_file=cluster.key')";

constexpr const char* serve_notes =
    R"(Any other client has its messages echoed. SIGINT or SIGTERM ends the server.

Examples:
  rdmio serve auto://0.0.0.0:7471
  rdmio serve shm://demo --cpu 0 --wait spin
  rdmio serve 'rdma://0.0.0.0:7471?max_message_size=1G')";

constexpr const char* ping_notes = R"(Examples:
  rdmio ping storage-7:7471
  rdmio ping rdma://storage-7:7471 --count 100 --size 4k)";

constexpr const char* bench_examples = R"(
Examples:
  rdmio bench latency shm://demo --cpu 1 --wait spin
  rdmio bench bandwidth rdma://storage-7:7471 --size 4M --seconds 0.5 --json
  rdmio bench write rdma://storage-7:7471 --gpu 0)";

constexpr const char* verify_notes =
    R"(It checks messages, one-sided operations, cancellation, revocation and reconnection against
`rdmio serve`, measures their speed, and writes a report to attach to a bug. It exits with 1 if a
check fails, or if auto:// chooses anything but RDMA.

Examples:
  rdmio verify rdma://storage-7:7471
  rdmio verify 'rdma://storage-7:7471?device=mlx5_1' --report mlx5_1.json)";

constexpr const char* pipe_notes =
    R"(It ends when both inputs have ended and each end has written all that the other sent. Input
from a terminal ends with the peer's input. Give any other unused input as </dev/null.

Examples:
  rdmio pipe --listen 0.0.0.0:7472 > data.tar
  tar c data | rdmio pipe storage-7:7472)";

std::unexpected<error> bad_usage(std::string_view message) {
  return failure(errc::invalid_argument, message);
}

result<std::uint64_t> read_message_size(std::string_view text) {
  auto size = parse_size(text);
  if (!size || *size <= largest_message) return size;
  return bad_usage(quote(text) + " is past the largest message, " + format_size(largest_message));
}

result<std::uint64_t> read_largest_size(std::string_view text) {
  auto size = read_message_size(text);
  if (!size || *size >= verify_settings::least_size) return size;
  return bad_usage("it must be at least " + format_size(verify_settings::least_size));
}

result<std::uint64_t> read_positive_count(std::string_view text) {
  auto count = parse_count(text);
  if (count && *count == 0) return bad_usage("it must be at least 1");
  return count;
}

result<duration> read_time(std::string_view text) {
  constexpr std::chrono::hours longest(24 * 365);
  auto time = parse_duration(text);
  if (!time || (*time > duration::zero() && *time <= longest)) return time;
  return bad_usage("it must be above 0 and at most a year");
}

result<unsigned> read_cpu(std::string_view text) {
  constexpr unsigned last_cpu = 65535;
  const auto number = parse_count(text);
  if (!number) return failure(number.error());
  if (*number > last_cpu) return bad_usage("there is no processor " + std::to_string(*number));
  return static_cast<unsigned>(*number);
}

result<int> read_gpu(std::string_view text) {
  constexpr unsigned last_gpu = 65535;
  const auto number = parse_count(text);
  if (!number) return failure(number.error());
  if (*number > last_gpu) return bad_usage("there is no GPU " + std::to_string(*number));
  return static_cast<int>(*number);
}

result<wait_mode> read_wait_mode(std::string_view text) {
  const auto word = lower_case(text);
  if (word == "spin") return wait_mode::spin;
  if (word == "adaptive") return wait_mode::adaptive;
  if (word == "sleep") return wait_mode::sleep;
  return bad_usage(quote(text) + " is not one of spin, adaptive, sleep");
}

result<const workload*> read_workload(std::string_view text) {
  std::string names;
  for (const workload& test : workloads()) {
    if (test.name == lower_case(text)) return &test;
    names += (names.empty() ? "" : ", ") + std::string(test.name);
  }
  return bad_usage(quote(text) + " is not one of " + names);
}

/// Adds an option whose text `read` turns into `target`.
template <class Target, class Read>
CLI::Option* add_value(CLI::App& command, const std::string& name, const std::string& kind,
                       Target& target, Read read, const std::string& help) {
  const auto store = [&target, read, name](const CLI::results_t& texts) {
    const auto value = read(texts.front());
    if (!value) throw CLI::ValidationError(name, value.error().message());
    target = *value;
    return true;
  };
  return command.add_option(name, CLI::callback_t(store), help)->type_name(kind);
}

void add_url(CLI::App& command, std::string& url, const std::string& help) {
  command.add_option("URL", url, help)->required()->type_name("");
}

void add_placement(CLI::App& command, placement& place) {
  add_value(command, "--cpu", "N", place.cpu, read_cpu, "Run on this processor only");
  add_value(command, "--wait", "MODE", place.wait, read_wait_mode,
            "spin, adaptive (the default) or sleep");
}

void describe(CLI::App& command, devices_settings& settings) {
  command.description("List this host's RDMA devices, ports and limits")->footer(devices_notes);
  command.add_flag("--json", settings.json, "Print a JSON array");
}

void describe(CLI::App& command, doctor_settings& settings) {
  command.description("Check this host, and the path to a server")->footer(doctor_notes);
  const auto read_url = [](const std::string& text) { return result<std::string>(text); };
  add_value(command, "URL", "", settings.url, read_url,
            "A server that echoes, such as `rdmio serve`");
  add_value(command, "--timeout", "TIME", settings.timeout, read_time,
            "How long to wait for each step (default " + format_duration(settings.timeout) + ")");
  command
      .add_flag("-l,--listen", settings.listen,
                "The URL is one to listen on: check its options and credentials")
      ->needs("URL");
  command.add_flag("--json", settings.json, "Print one JSON object");
}

void describe(CLI::App& command, keygen_settings& settings) {
  command.description("Make a key with which to authenticate and encrypt")->footer(keygen_notes);
  command.add_option("FILE", settings.file, "Where to write it")->required()->type_name("");
}

void describe(CLI::App& command, serve_settings& settings) {
  command.description("Answer ping, bench and verify")->footer(serve_notes);
  add_url(command, settings.url, "Where to listen; port 0 picks a free port");
  add_placement(command, settings.place);
  add_value(command, "--max-clients", "N", settings.max_clients, read_positive_count,
            "Clients at one time (default " + std::to_string(settings.max_clients) + ")");
  add_value(
      command, "--max-memory", "SIZE", settings.max_memory, parse_size,
      "Memory for all clients' large messages (default " + format_size(settings.max_memory) + ")");
  add_value(command, "--gpu", "N", settings.gpu, read_gpu,
            "Give the tests of bench memory on this GPU");
}

void describe(CLI::App& command, ping_settings& settings) {
  command.description("Have a server echo varied bytes, and verify each reply")->footer(ping_notes);
  add_url(command, settings.url, "The server");
  add_value(command, "--count", "N", settings.count, read_positive_count,
            "Messages to send (default " + std::to_string(settings.count) + ")");
  add_value(command, "--size", "SIZE", settings.size, read_message_size,
            "Bytes in each, such as 0, 4k or 1MiB (default " + format_size(settings.size) + ")");
  add_value(command, "--timeout", "TIME", settings.timeout, read_time,
            "How long to wait for each reply (default " + format_duration(settings.timeout) + ")");
}

void describe(CLI::App& command, bench_settings& settings) {
  std::string notes = "Tests:\n";
  for (const workload& test : workloads()) {
    notes += fmt::format("  {:<11}{} (default size {})\n", test.name, test.summary,
                         format_size(test.default_size));
  }
  command.description("Measure the speed to a server")->footer(notes + bench_examples);
  add_value(command, "TEST", "", settings.test, read_workload, "One of the tests below")
      ->required();
  add_url(command, settings.url, "The server");
  add_value(command, "--size", "SIZE", settings.size, read_message_size,
            "Bytes in each message, such as 64, 4k or 1MiB");
  add_value(command, "--seconds", "TIME", settings.length, read_time,
            "How long to measure, such as 0.5 (default " + format_duration(settings.length) + ")");
  add_value(
      command, "--timeout", "TIME", settings.timeout, read_time,
      "How long to wait for the last reply (default " + format_duration(settings.timeout) + ")");
  add_value(command, "--connections", "N", settings.connections, read_positive_count,
            "Connections that all run the test at once (default 1)");
  add_value(command, "--idle", "N", settings.idle, parse_count,
            "Further connections to hold open, unused (default 0)");
  add_value(command, "--in-flight", "N", settings.in_flight, read_positive_count,
            "In rpc, calls under way at once on each connection (default 1)");
  add_value(command, "--beside", "SIZE", settings.beside, read_message_size,
            "In rpc, keep a call with a reply of this size under way on the same connection");
  add_value(command, "--working-set", "SIZE", settings.working_set, read_message_size,
            "In write and read, move batches of blocks of --size, scattered over so much memory");
  command.add_flag("--plain", settings.plain,
                   "Use ordinary memory instead of buffers, and no shared window");
  add_value(command, "--gpu", "N", settings.gpu, read_gpu,
            "Use memory on this GPU, and compare it with the host's")
      ->excludes("--plain");
  add_placement(command, settings.place);
  command.add_flag("--json", settings.json, "Print one JSON object");
  command.parse_complete_callback([&settings] {
    const workload& test = *settings.test;
    if (settings.gpu && !test.takes_gpu)
      throw CLI::ValidationError("--gpu", "only latency, rate, bandwidth, write and read take it");
    if (settings.beside && test.service != service_kind::rpc)
      throw CLI::ValidationError("--beside", "only rpc takes it");
    if (settings.in_flight > 1 && (test.service != service_kind::rpc || settings.beside))
      throw CLI::ValidationError("--in-flight", "only rpc takes it, and not with --beside");
    if (settings.beside && *settings.beside < reply_header_size)
      throw CLI::ValidationError("--beside",
                                 "a reply has at least " + format_size(reply_header_size));
    const std::size_t size = settings.size.value_or(test.default_size);
    if (settings.working_set && test.name != "write" && test.name != "read")
      throw CLI::ValidationError("--working-set", "only write and read take it");
    if (settings.working_set && (size < 64 || size > *settings.working_set))
      throw CLI::ValidationError("--working-set", "--size must be from 64 B to the working set");
    if (size >= test.least_size && size <= test.most_size) return;
    const bool fixed = test.least_size == test.most_size;
    throw CLI::ValidationError(
        "--size", fmt::format("{} takes {} {}", test.name, fixed ? "exactly" : "at least",
                              format_size(test.least_size)));
  });
}

void describe(CLI::App& command, verify_settings& settings) {
  command.description("Test the cards between here and a server, and write a report")
      ->footer(verify_notes);
  add_url(command, settings.url, "The server");
  command
      .add_option("--report", settings.report_file,
                  "Where to write the report (default " + settings.report_file + ")")
      ->type_name("FILE");
  add_value(command, "--size", "SIZE", settings.size, read_largest_size,
            "The largest message or transfer (default " + format_size(settings.size) + ")");
  add_value(command, "--seconds", "TIME", settings.length, read_time,
            "How long to measure each speed (default " + format_duration(settings.length) + ")");
  add_value(command, "--timeout", "TIME", settings.timeout, read_time,
            "How long each check may take (default " + format_duration(settings.timeout) + ")");
  add_placement(command, settings.place);
  command.add_flag("--json", settings.json, "Print the report in place of the lines");
}

void describe(CLI::App& command, pipe_settings& settings) {
  command.description("Join standard input and output to a peer's")->footer(pipe_notes);
  add_url(command, settings.url, "The peer, or where to listen");
  command.add_flag("-l,--listen", settings.listen, "Wait for one peer to connect");
}

template <class Settings>
void add_command(CLI::App& app, const std::string& name, Settings& settings, action& chosen) {
  CLI::App& command = *app.add_subcommand(name);
  describe(command, settings);
  command.final_callback([&] { chosen = [settings] { return run(settings); }; });
}

action printing(std::string text) {
  return [text = std::move(text)] {
    say("{}", trim(text));
    return result<void>();
  };
}

}  // namespace

result<action> parse_arguments(int count, const char* const* words) {
  CLI::App app("Asynchronous RDMA, as easy as sockets", "rdmio");
  app.set_version_flag("--version", "rdmio " RDMIO_VERSION, "Print the version and exit");
  app.require_subcommand(0, 1);

  action chosen;
  devices_settings devices;
  doctor_settings doctor;
  keygen_settings keygen;
  serve_settings serve;
  ping_settings ping;
  bench_settings bench;
  verify_settings verify;
  pipe_settings pipe;
  add_command(app, "devices", devices, chosen);
  add_command(app, "doctor", doctor, chosen);
  add_command(app, "keygen", keygen, chosen);
  add_command(app, "serve", serve, chosen);
  add_command(app, "ping", ping, chosen);
  add_command(app, "bench", bench, chosen);
  add_command(app, "verify", verify, chosen);
  add_command(app, "pipe", pipe, chosen);
  // Only now, because subcommands would inherit it.
  app.footer(main_notes);
#if CLI11_VERSION_MAJOR * 100 + CLI11_VERSION_MINOR >= 206
  app.get_formatter()->enable_footer_formatting(false);  // it would rewrap the examples
#endif

  try {
    app.parse(count, words);
  } catch (const CLI::CallForHelp&) {
    return printing(app.help());
  } catch (const CLI::CallForVersion& version) {
    return printing(version.what());
  } catch (const CLI::ParseError& problem) {
    const auto named = app.get_subcommands();
    return bad_usage(fmt::format("{} (see `rdmio {}--help`)", problem.what(),
                                 named.empty() ? "" : named.front()->get_name() + ' '));
  }
  if (!chosen) return bad_usage("no command given\n\n" + std::string(trim(app.help())));
  return chosen;
}

}  // namespace rdmio::cli
