#pragma once

#include "engine/engine_case.hpp"

namespace rdmio::test {

/// On GPU 0 of whichever driver the program has. Reading and writing it wait for no kernel.
std::unique_ptr<test_region> gpu_region(std::size_t size);

/// The same subject with its pools elsewhere.
engine_subject placed(engine_subject subject, region_maker at_owner = gpu_region,
                      region_maker at_client = gpu_region);

/// Those that need no card: a GPU at both ends, and at either.
std::vector<engine_subject> gpu_subjects();

}  // namespace rdmio::test
