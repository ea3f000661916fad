#include "engine/gpu_region.hpp"

namespace rdmio::test {

std::vector<engine_subject> engine_subjects() { return gpu_subjects(); }

}  // namespace rdmio::test
