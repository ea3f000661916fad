#pragma once

// Remote calls: methods by name, with bytes for arguments and results. Bring your own serialiser.

#include <rdmio/rdmio.hpp>
#include <rdmio/rpc/client.hpp>
#include <rdmio/rpc/payload.hpp>
#include <rdmio/rpc/reply.hpp>
#include <rdmio/rpc/server.hpp>
#include <rdmio/rpc/session.hpp>
