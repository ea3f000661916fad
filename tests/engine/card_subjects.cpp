#include "engine/engine_case.hpp"
#include "support/devices.hpp"

namespace rdmio::test {

std::vector<engine_subject> engine_subjects() {
  std::vector<engine_subject> all;
  for (const test_device& each : devices())
    all.push_back(subject_at(each.name, "rdma://" + each.address + ":0"));
  return all;
}

}  // namespace rdmio::test
