#include "conformance/host_environments.hpp"

namespace rdmio::test {

std::vector<subject> subjects() {
  std::vector<subject> all{
      {"tcp", [] { return std::make_unique<loopback>("tcp", transport_kind::tcp); }},
      {"shm", [] { return std::make_unique<shared_memory>(); }},
      {"auto", [] { return std::make_unique<loopback>("auto", transport_kind::shm); }}};
  add_secured(all, {secured(all[0], security::key), secured(all[1], security::certificates),
                    secured(all[2], security::cleartext)});
  return all;
}

}  // namespace rdmio::test
