#pragma once

#include <rdmio/connection.hpp>

#include "cli/doctor/finding.hpp"

namespace rdmio::cli {

/// Tries each pair of cards that `peer` could use. Nothing if there is only its own.
findings try_rails(loop& owner, connection& peer);

}  // namespace rdmio::cli
