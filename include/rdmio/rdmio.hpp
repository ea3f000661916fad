#pragma once

// Everything but the verbs layer and the simulator. It includes only the standard library.

#include <rdmio/channel.hpp>
#include <rdmio/clock.hpp>
#include <rdmio/connection.hpp>
#include <rdmio/error.hpp>
#include <rdmio/event.hpp>
#include <rdmio/gpu.hpp>
#include <rdmio/listener.hpp>
#include <rdmio/log.hpp>
#include <rdmio/loop.hpp>
#include <rdmio/memory.hpp>
#include <rdmio/message.hpp>
#include <rdmio/oneshot.hpp>
#include <rdmio/operation.hpp>
#include <rdmio/options.hpp>
#include <rdmio/semaphore.hpp>
#include <rdmio/shield.hpp>
#include <rdmio/signal_set.hpp>
#include <rdmio/stats.hpp>
#include <rdmio/stream.hpp>
#include <rdmio/task.hpp>
#include <rdmio/task_group.hpp>
#include <rdmio/when_all.hpp>
#include <rdmio/when_any.hpp>
#include <rdmio/when_quorum.hpp>
#include <rdmio/window.hpp>
