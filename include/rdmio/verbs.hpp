#pragma once

/// Move-only owners of libibverbs and librdmacm objects, usable without the rest of rdmio.

#include <rdmio/verbs/async_event.hpp>
#include <rdmio/verbs/cm_channel.hpp>
#include <rdmio/verbs/cm_event.hpp>
#include <rdmio/verbs/cm_id.hpp>
#include <rdmio/verbs/completion_channel.hpp>
#include <rdmio/verbs/completion_queue.hpp>
#include <rdmio/verbs/device.hpp>
#include <rdmio/verbs/device_list.hpp>
#include <rdmio/verbs/memory_region.hpp>
#include <rdmio/verbs/memory_window.hpp>
#include <rdmio/verbs/names.hpp>
#include <rdmio/verbs/process.hpp>
#include <rdmio/verbs/protection_domain.hpp>
#include <rdmio/verbs/queue_pair.hpp>
#include <rdmio/verbs/shared_receive_queue.hpp>
#include <rdmio/verbs/work_request.hpp>
