#include <unistd.h>

#include "engine/simulated_setting.hpp"
#include "support/certificates.hpp"

namespace rdmio::test {
namespace {

engine_subject simulated(const std::string& name, const sim::profile& card,
                         const std::string& url) {
  return {name, [=] {
            auto made = std::make_unique<simulated_setting>(card);
            made->url = url;
            return made;
          }};
}

}  // namespace

std::vector<engine_subject> engine_subjects() {
  return {subject_at("shm", "shm://engine-test-" + std::to_string(::getpid())),
          subject_at("tcp", "tcp://127.0.0.1:0"),
          subject_at("tls", "tcp://127.0.0.1:0?" + key_query()),
          simulated("connectx", sim::profile::connectx(), "rdma://192.0.2.1:0"),
          simulated("psk_connectx", sim::profile::connectx(), "rdma://192.0.2.1:0?" + key_query()),
          simulated("iwarp", sim::profile::iwarp(), "rdma://192.0.2.1:0?zero_copy_threshold=4k"),
          simulated("qpid", sim::profile::connectx(), "qpid://192.0.2.1:0")};
}

}  // namespace rdmio::test
