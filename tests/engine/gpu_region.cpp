#include "engine/gpu_region.hpp"

#include <unistd.h>

#include <thread>

#include "memory/gpu/gpu.hpp"
#include "support/certificates.hpp"

namespace rdmio::test {
namespace {

class region_on_gpu final : public test_region {
 public:
  region_on_gpu(detail::gpu& device, std::size_t size)
      : pages_(device.allocate(size).value()), stream_(device.open_stream().value()) {
    bytes = pages_->bytes.first(size);
  }

  std::string read(std::size_t offset, std::size_t size) const override {
    std::string text(size, 0);
    copy({reinterpret_cast<std::byte*>(text.data()), &bytes[offset], size});
    return text;
  }
  void write(std::string_view text) override {
    copy({bytes.data(), reinterpret_cast<const std::byte*>(text.data()), text.size()});
  }

 private:
  void copy(const detail::gpu_copy& one) const {
    const auto end = stream_->start({&one, 1}).value();
    while (!end->has_passed().value()) std::this_thread::sleep_for(20us);
  }

  std::unique_ptr<detail::gpu_pages> pages_;
  std::unique_ptr<detail::copy_stream> stream_;
};

}  // namespace

std::unique_ptr<test_region> gpu_region(std::size_t size) {
  return std::make_unique<region_on_gpu>(*detail::gpu::open(0).value(), size);
}

engine_subject placed(engine_subject subject, region_maker at_owner, region_maker at_client) {
  subject.make = [=, make = subject.make] {
    auto made = make();
    made->at_owner = at_owner;
    made->at_client = at_client;
    return made;
  };
  return subject;
}

std::vector<engine_subject> gpu_subjects() {
  const std::string shm = "shm://engine-test-" + std::to_string(::getpid());
  const std::string tcp = "tcp://127.0.0.1:0";
  return {placed(subject_at("shm", shm)),
          placed(subject_at("shm_host_client", shm), gpu_region, host_region),
          placed(subject_at("tcp", tcp)),
          placed(subject_at("tls_host_owner", tcp + '?' + key_query()), host_region)};
}

}  // namespace rdmio::test
