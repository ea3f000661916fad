#pragma once

#include <rdmio/options.hpp>

#include "base/url.hpp"
#include "cli/doctor/finding.hpp"

namespace rdmio::cli {

/// The files that its query names. The result points into `address`.
connection_options credentials_in(const detail::url& address);

findings check_credentials(const connection_options& files, bool for_server);

}  // namespace rdmio::cli
