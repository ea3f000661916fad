#include "transport/rdma/rdma_transport.hpp"

#include "base/failure.hpp"

namespace rdmio::detail {

task<result<link_ptr>> dial_rdma(loop&, ip_address, const link_settings&, link_events&) {
  co_return failure(errc::unsupported);
}
result<std::unique_ptr<acceptor>> listen_rdma(loop_core&, ip_address&, const link_settings&,
                                              acceptor_events&) {
  return failure(errc::unsupported);
}
result<std::vector<ip_address>> rdma_addresses(const std::string&) {
  return failure(errc::unsupported);
}

}  // namespace rdmio::detail
