// The built command on the fake driver.

#include <unistd.h>

#include <cstdlib>

#include "cli/fields.hpp"
#include "cli/fixture.hpp"

namespace rdmio::test {
namespace {

/// Programs that start while it lives get the fake driver, with these settings.
class fake_driver {
 public:
  // NOLINTBEGIN(concurrency-mt-unsafe): these tests have one thread
  explicit fake_driver(const char* settings = "") {
    ::setenv("LD_LIBRARY_PATH", RDMIO_FAKE_DRIVER, 1);
    ::setenv("RDMIO_FAKE_CUDA", settings, 1);
  }
  fake_driver(const fake_driver&) = delete;
  ~fake_driver() {
    ::unsetenv("LD_LIBRARY_PATH");
    ::unsetenv("RDMIO_FAKE_CUDA");
  }
  // NOLINTEND(concurrency-mt-unsafe)
};

std::string shm_url() { return "shm://gpu-command-" + std::to_string(::getpid()); }

outcome bench(const std::string& test, const server& far, words options = {}) {
  options.insert(options.begin(), {"bench", test, far.url(), "--seconds", "20ms"});
  return run(rdmio(std::move(options)));
}

outcome doctor(const char* settings, words options = {}) {
  const fake_driver driver(settings);
  options.insert(options.begin(), "doctor");
  return run(rdmio(std::move(options)));
}

/// The client's way and the server's. An end with host memory has none.
std::string ways_in(const outcome& ended) {
  EXPECT_TRUE(succeeded(ended));
  json_fields report(ended.out);
  auto& numbers = report.numbers;
  EXPECT_DOUBLE_EQ(numbers["/gpu_ratio"],
                   numbers["/bytes_per_s"] /
                       std::min(numbers["/host_bytes_per_s"], numbers["/copy_bytes_per_s"]));
  return report.texts["/client_gpu/way"] + '/' + report.texts["/server_gpu/way"];
}

TEST(gpu_bench, runs_each_test_between_two_gpus) {
  const fake_driver driver;
  const server far(any_tcp_port, {"--gpu", "1"});
  for (const char* test : {"latency", "rate", "bandwidth", "write", "read"})
    EXPECT_EQ(ways_in(bench(test, far, {"--gpu", "0", "--json"})), "staged/staged") << test;
  EXPECT_TRUE(
      succeeded(bench("read", far,
                      {"--gpu", "0", "--size", "16k", "--working-set", "1M", "--connections", "2"}),
                "GPU 1 of the server: staged"));
}

TEST(gpu_bench, says_which_way_the_bytes_take_on_shm) {
  const fake_driver driver;
  const server on_gpu(shm_url(), {"--gpu", "0"});
  const server on_host(shm_url() + "-host");
  // Enough to outweigh the first transfers, which are staged.
  EXPECT_EQ(ways_in(bench("write", on_gpu, {"--gpu", "0", "--working-set", "16M", "--json"})),
            "gpu-to-gpu/gpu-to-gpu");
  EXPECT_EQ(ways_in(bench("bandwidth", on_gpu, {"--json"})), "/staged");
  EXPECT_EQ(ways_in(bench("read", on_host, {"--gpu", "0", "--json"})), "staged/");
}

TEST(gpu_serve, gives_other_clients_host_memory) {
  const fake_driver driver;
  const server far(any_tcp_port, {"--gpu", "0"});
  EXPECT_TRUE(succeeded(run(rdmio({"ping", far.url()}))));
  for (const outcome& ended : {bench("atomic", far), bench("rpc", far), bench("echo", far),
                               bench("write", far, {"--plain"})}) {
    EXPECT_TRUE(succeeded(ended));
    EXPECT_FALSE(ended.out.contains("GPU")) << ended;
  }
}

TEST(gpu_serve, tells_a_client_that_its_gpu_is_full) {
  const fake_driver driver("fail=cuMemAlloc:2:2");
  const server far(any_tcp_port, {"--gpu", "0"});
  EXPECT_TRUE(failed(bench("bandwidth", far), "the server says: GPU 0 is out of memory"));
  EXPECT_TRUE(succeeded(bench("bandwidth", far), "GPU 0 of the server"));
}

TEST(gpu_option, is_refused_where_it_means_nothing) {
  for (const char* test : {"atomic", "rpc", "echo", "connect"})
    EXPECT_TRUE(bad_usage(run(rdmio({"bench", test, shm_url(), "--gpu", "0"})), "only latency"));
  EXPECT_TRUE(
      bad_usage(run(rdmio({"bench", "read", shm_url(), "--gpu", "0", "--plain"})), "excludes"));
  EXPECT_TRUE(bad_usage(run(rdmio({"serve", shm_url(), "--gpu", "first"})), "--gpu"));
}

TEST(gpu_option, says_why_the_gpu_cannot_be_used) {
  for (const auto& [settings, text] : {std::pair{"gpus=0", "CUDA_ERROR_NO_DEVICE"},
                                       {"gpus=1", "cannot use GPU 1: the driver has 1"},
                                       {"memory=0", "GPU 1 is out of memory"}}) {
    const fake_driver driver(settings);
    EXPECT_TRUE(failed(run(rdmio({"serve", shm_url(), "--gpu", "1"})), text));
    EXPECT_TRUE(failed(run(rdmio({"bench", "read", shm_url(), "--gpu", "1"})), text));
  }
}

TEST(gpu_doctor, reports_each_gpu) {
  json_fields report(doctor("gpus=3,1.memory=0,2.vmm=0", {"--json"}).out);
  EXPECT_EQ(report.texts["/gpus/0/pci_address"], "0000:3b:00.0");
  EXPECT_TRUE(report.texts["/gpus/1/error"].contains("GPU 1 is out of memory"));
  EXPECT_EQ(report.texts["/findings/0/subject"], "This host");

  const outcome ended = doctor("gpus=3,1.memory=0,2.vmm=0");
  for (const char* text :
       {"ok       shm:// can copy from GPU to GPU", "warning  it has no room",
        "advice   shm:// stages even between two GPUs: GPU 2", "tcp://, encrypted"})
    EXPECT_TRUE(ended.out.contains(text)) << text << ": " << ended;
}

TEST(gpu_doctor, takes_one_line_for_no_gpu) {
  const outcome ended = doctor("gpus=0");
  EXPECT_TRUE(ended.out.contains("ok       CUDA has no driver or no GPU")) << ended;
  EXPECT_FALSE(ended.out.contains("\nGPU")) << ended;
}

TEST(gpu_doctor, goes_on_after_a_gpu_that_hangs_or_is_taken) {
  const outcome hung = doctor("gpus=2,delay=1000000000", {"--timeout", "0.5"});
  EXPECT_TRUE(hung.out.contains("\nGPU 1")) << hung;
  const outcome taken = doctor("fail=cuDevicePrimaryCtxRetain:0:46");
  EXPECT_TRUE(taken.out.contains("warning  another program has it to itself")) << taken;
  EXPECT_FALSE(taken.out.contains("driver fails")) << taken;
}

TEST(gpu_doctor, finds_a_driver_that_fails_or_hangs) {
  for (const auto& [settings, text] : {std::pair{"fail=cuInit:0", "cuInit failed"},
                                       {"fail=cuStreamCreate:0", "cuStreamCreate failed"},
                                       {"gpus=1,delay=1000000000", "no answer within"}}) {
    const outcome ended = doctor(settings, {"--timeout", "1"});
    EXPECT_TRUE(failed(ended, "problem"));
    EXPECT_TRUE(ended.out.contains("PROBLEM  the GPU's driver fails") && ended.out.contains(text))
        << ended;
  }
}

}  // namespace
}  // namespace rdmio::test
