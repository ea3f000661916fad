#pragma once

#include <array>
#include <stdexcept>
#include <string_view>

namespace rdmio::test {

// Each gives any bytes to a decoder, and throws `std::logic_error` if what must hold does not.

void check_url(std::string_view input);
/// Hellos, joins, routes, rejections, the private data of rdma_cm, windows, requests and offers.
void check_handshakes(std::string_view input);
/// Takes the input as a script of frames from a peer and of operations on the connection.
void check_frames(std::string_view input);
/// Takes the input as a script of frames between two paths, whose links fail and are replaced.
void check_path(std::string_view input);
/// Takes the input as a script of what a peer writes into the two rings.
void check_ring(std::string_view input);
/// Takes the input as a script of messages for an RPC server, or of calls and answers for a client.
void check_rpc(std::string_view input);

struct decoder_check {
  std::string_view name;
  void (*run)(std::string_view);
};

inline constexpr std::array<decoder_check, 6> decoder_checks{{{"url", check_url},
                                                              {"handshakes", check_handshakes},
                                                              {"frames", check_frames},
                                                              {"path", check_path},
                                                              {"rpc", check_rpc},
                                                              {"ring", check_ring}}};

inline void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

}  // namespace rdmio::test
