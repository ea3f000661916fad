#include "rpc/rpc_case.hpp"

namespace rdmio::test {

void rpc_case::start_server(const rpc::server_options& options, const std::string& url) {
  listener_ = listen(*loop_, url.empty() ? environment_->listen_url() : url,
                     {.connection = {.shared_keys = shares_keys_}})
                  .value();
  service_.emplace(*loop_, options);
  service_->add("echo", [](rpc::request& asked) -> answer { co_return std::move(asked.body); });
  service_->add("big", [this](rpc::request& asked) -> answer {
    co_return pattern(std::stoul(started_.emplace_back(asked.body.text())));
  });
  service_->add("hold", [this](rpc::request& asked) { return hold(asked); });
  serving_.emplace(*loop_).spawn(service_->serve(listener_));
}

void rpc_case::start_both(const rpc::server_options& options, const std::string& query) {
  start_server(options);
  caller_.emplace(*loop_, secured(listener_.address() + query),
                  rpc::client_options{.connect = {.connection = {.shared_keys = shares_keys_}}});
}

void rpc_case::kill_server() {
  serving_.reset();
  listener_.close();
  holding_ = 0;
}

answer rpc_case::hold(rpc::request& asked) {
  started_.emplace_back(asked.body.text());
  last_deadline_ = asked.deadline;
  ++holding_;
  result<> slept;
  while (slept && !let_go_) slept = co_await loop_->sleep(scaled(1ms, 5ms));
  --holding_;
  if (slept) co_return asked.body.text();
  stopped_.push_back(slept.error().kind());
  co_return std::unexpected(slept.error());
}

pending_call rpc_case::call(rpc::client& from, std::string_view method, std::string body,
                            duration limit) {
  return start(from.call(method, std::move(body)).timeout(limit > 0s ? limit : duration::max()));
}

std::string rpc_case::text_of(pending_call called) {
  const auto got = called.wait();
  return got ? std::string(got->text()) : '<' + got.error().message() + '>';
}

}  // namespace rdmio::test
