#pragma once

#include <algorithm>

#include "conformance/fixture.hpp"

// Some files are compiled a second time, with their buffers on a GPU.
#ifdef RDMIO_TEST_ON_GPU
#include "gpu/gpu_buffers.hpp"
#else
#include "conformance/host_buffers.hpp"
#endif

namespace rdmio::test {

inline std::vector<transfer> reversing(std::size_t count, std::size_t size) {
  std::vector<transfer> ranges;
  ranges.reserve(count);
  for (std::size_t i = 0; i < count; ++i)
    ranges.push_back({i * size, (count - 1 - i) * size, size});
  return ranges;
}

/// For cases that are slow in the lab, and to which these variants of a transport add nothing.
inline std::vector<subject> subjects_but(std::initializer_list<std::string_view> prefixes) {
  std::vector<subject> kept = subjects();
  for (const std::string_view prefix : prefixes)
    std::erase_if(kept, [prefix](const subject& each) { return each.name.starts_with(prefix); });
  return kept;
}

/// For the cases with buffers and windows.
class memory_case : public conformance_case {
 protected:
  struct offer {
    window local;
    /// As the client has received it.
    remote_window remote;
  };

  buffer filled(std::string_view text) { return holding(loop_->allocate(text.size()), text); }
  buffer blank(std::size_t size) { return filled(std::string(size, '.')); }

  /// The server exposes `bytes`, and tells the client.
  offer share(memory_view bytes, rights allowed) { return share(server_, client_, bytes, allowed); }
  offer share(connection& owner, connection& user, memory_view bytes, rights allowed) {
    window made = run(owner.expose(bytes, allowed)).value();
    run(owner.send(made.remote().encode())).value();
    return {std::move(made), remote_window::decode(run(user.receive()).value().bytes()).value()};
  }
};

/// For the cases with a peer that stops. It is on `other_`, which runs only when a case has it.
class two_loops_case : public memory_case {
 protected:
  /// The client is that peer.
  ends dial_from_other_loop(const connection_options& options = narrow()) {
    pending dialling(*other_, connect(*other_, listener_.address(), {.connection = options}));
    if (!with_other_loop([&] { return dialling.done(); }))
      throw std::runtime_error("no connection");
    return {dialling.wait().value(), run(listener_.accept()).value()};
  }

  bool with_other_loop(const std::function<bool()>& reached) {
    return eventually([&] { return reached() || (other_->poll(), reached()); });
  }

  std::unique_ptr<loop> other_ = environment_->make_loop({});
};

}  // namespace rdmio::test
