#pragma once

#include <unistd.h>

#include "conformance/environment.hpp"

namespace rdmio::test {

class loopback final : public environment {
 public:
  loopback(std::string scheme, transport_kind kind) : scheme_(std::move(scheme)), kind_(kind) {}

  std::string listen_url() override { return scheme_ + "://127.0.0.1:0"; }
  transport_kind kind() const override { return kind_; }

 private:
  std::string scheme_;
  transport_kind kind_;
};

class shared_memory final : public environment {
 public:
  std::string listen_url() override {
    static int taken = 0;
    return "shm://conformance-" + std::to_string(::getpid()) + '-' + std::to_string(++taken);
  }
  transport_kind kind() const override { return transport_kind::shm; }
};

}  // namespace rdmio::test
