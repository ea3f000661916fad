#pragma once

#include <rdmio/connection.hpp>
#include <rdmio/gpu.hpp>

namespace rdmio::cli {

/// Stands in for a connection whose operations are on GPU memory. The command runs no kernels, so
/// they wait for none.
struct gpu_peer {
  auto send(memory_view from) const { return peer.send(from).after(gpu_stream::none()); }
  auto receive_into(memory_view into) const {
    return peer.receive_into(into).after(gpu_stream::none());
  }
  template <class... Place>
  auto read(memory_view into, const Place&... place) const {
    return peer.read(into, place...).after(gpu_stream::none());
  }
  template <class... Place>
  auto write(memory_view from, const Place&... place) const {
    return peer.write(from, place...).after(gpu_stream::none());
  }

  connection& peer;
};

}  // namespace rdmio::cli
