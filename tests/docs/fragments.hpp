#pragma once

// What the fragments of code in the docs take for granted. They are compiled and never linked.

#include <boost/asio/awaitable.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <rdmio/asio.hpp>
#include <rdmio/engine.hpp>
#include <rdmio/rdmio.hpp>
#include <rdmio/rpc.hpp>
#include <rdmio/verbs.hpp>

#include <iostream>

namespace docs {

using namespace std::chrono_literals;
using coroutine = rdmio::task<>;

extern rdmio::loop loop;
extern rdmio::listener listener;
extern rdmio::connection peer;
extern std::string url;

namespace engine_md {
extern std::vector<std::byte> keys, values;
extern void* stream;
}  // namespace engine_md

namespace gpu_md {
extern float* from_cuda_malloc;
extern std::size_t size;
extern struct opaque_stream* cuda_stream;
extern rdmio::remote_window there;
extern int fd;
}  // namespace gpu_md

namespace guide_md {
extern std::stop_token token;
extern std::string request;
}  // namespace guide_md

namespace memory_md {
extern rdmio::buffer block;
extern rdmio::remote_window there;
extern std::string header;
extern std::size_t size;
}  // namespace memory_md

namespace rpc_md {
struct table {
  rdmio::task<rdmio::result<std::string>> find(std::string_view key);
};
extern table store;
extern std::string key;
extern rdmio::rpc::client client;
}  // namespace rpc_md

namespace testing_md {
extern std::uint64_t seed;
rdmio::task<> serve(rdmio::listener& source);
rdmio::task<rdmio::result<rdmio::message>> ask(rdmio::connection& server);
}  // namespace testing_md

namespace verbs_md {
namespace verbs = rdmio::verbs;
extern verbs::cm_id id;
extern verbs::queue_pair pair;
extern verbs::remote_address target;
extern std::span<std::byte> bytes;
extern std::span<ibv_sge> payload, header;
}  // namespace verbs_md

namespace asio_md {
namespace asio = boost::asio;
namespace ssl = asio::ssl;
namespace http = boost::beast::http;
using coroutine = asio::awaitable<void>;
extern rdmio::asio_loop loop;
extern http::request<http::string_body> request;
extern http::response<http::string_body> response;
extern boost::beast::flat_buffer buffer;
}  // namespace asio_md

}  // namespace docs
