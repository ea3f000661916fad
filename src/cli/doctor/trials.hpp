#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/error.hpp>

#include <string>

#include "cli/doctor/finding.hpp"

// Real transfers: a small and a large message, echoed and verified. `timeout` is for each step.

namespace rdmio::cli {

/// Listens on `url` for a moment, and connects to that. `query` is for both ends.
finding try_loopback(const std::string& url, const std::string& query, duration timeout);

/// Tries each transport that `url` allows. Fails only if the URL is wrong. `has_device` says
/// whether this host has an RDMA device.
result<findings> try_server(const std::string& url, duration timeout, bool has_device);

}  // namespace rdmio::cli
