// What `doctor` and `bench` say of simulated cards and the fake driver's GPUs.

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <rdmio/rdmio.hpp>

#include "cli/bench/bench.hpp"
#include "cli/bench/workloads.hpp"
#include "cli/fields.hpp"
#include "cli/json.hpp"
#include "cli/serve.hpp"
#include "gpu/fake_cuda/fake_cuda.h"
#include "gpu/fake_gpus.hpp"

namespace rdmio::test {
namespace {

using namespace std::chrono_literals;

std::string as_text(const cli::gpu_report& report) {
  std::string text;
  for (const auto& [level, words, fix] : cli::diagnose_gpu(report))
    text += fmt::format("{} {}\n{}\n", to_string(level), words, fix);
  return text;
}

json_fields bench_between_gpus(sim::fabric& fabric, std::string_view test) {
  loop owner({.clock = &fabric.clock(), .worker_threads = 0});
  const cli::serve_settings served{.url = "rdma://192.0.2.1:7471", .place = {}, .gpu = 1};
  task_group server(owner);
  server.spawn(cli::serve_clients(owner, served));
  owner.run(owner.yield()).value();
  cli::bench_settings settings;
  settings.test = &*std::ranges::find(cli::workloads(), test, &cli::workload::name);
  settings.url = served.url;
  settings.size = 128 << 10;
  settings.length = 200us;
  settings.gpu = 0;
  return json_fields(cli::as_json(owner.run(cli::bench_with_gpus(owner, settings)).value()));
}

struct host {
  const char* driver;
  bool card_takes_dmabuf;
  bool has_module;
  std::string_view way;
  std::vector<const char*> diagnosis;
};

TEST(gpu_on_cards, doctor_foretells_the_way_that_bench_takes) {
  const std::vector<host> hosts{
      {"", true, true, "dma-buf", {"ok sim0, sim1: direct, as a dma-buf", "need a flush"}},
      {"dma_buf=0,ordering=100",
       true,
       true,
       "peer-memory",
       {"exports no dma-buf", "need no flush"}},
      {"",
       false,
       false,
       "staged",
       {"advice sim0, sim1: staged", "modprobe", "a card whose driver"}},
      {"rdma=0", true, true, "staged", {"does not support GPUDirect RDMA"}}};
  for (const host& each : hosts) {
    SCOPED_TRACE(each.diagnosis.front());
    fake_cuda_reset();
    fake_cuda_set(each.driver);
    sim::fabric fabric({.dma_buf = each.card_takes_dmabuf, .peer_memory = each.has_module}, 1);
    const fake_gpus gpus(fabric);
    const cli::gpu_report found = cli::decode_gpu_report(cli::encode(cli::try_gpu(0)));
    for (const char* text : each.diagnosis)
      EXPECT_TRUE(as_text(found).contains(text)) << as_text(found);
    EXPECT_EQ(
        json_fields(cli::as_json(cli::doctor_report{{}, {found}})).texts["/gpus/0/cards/1/way"],
        each.way);
    for (const char* test : {"bandwidth", "write"}) {
      json_fields report = bench_between_gpus(fabric, test);
      EXPECT_EQ(report.texts["/client_gpu/way"], each.way) << test;
      EXPECT_EQ(report.texts["/server_gpu/way"], each.way) << test;
    }
  }
}

TEST(gpu_on_cards, doctor_names_the_nearest_and_tells_cards_apart) {
  using enum detail::pci_distance;
  cli::gpu_report report;
  report.cards = {{"a", same_socket}, {"b", same_switch, "no", "none"}, {"c", same_switch}};
  const std::string text = as_text(report);
  for (const char* part : {"ok a, c: direct", "advice b: staged", "same PCI switch: b, c\n"})
    EXPECT_TRUE(text.contains(part)) << text;
}

}  // namespace
}  // namespace rdmio::test
