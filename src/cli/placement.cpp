#include "cli/placement.hpp"

#include <sched.h>

#include <vector>

#include "base/failure.hpp"

namespace rdmio::cli {

result<loop_options> settle(const placement& place) {
  if (place.cpu) {
    std::vector<cpu_set_t> sets(*place.cpu / CPU_SETSIZE + 1);
    const std::size_t size = sets.size() * sizeof(cpu_set_t);
    CPU_SET_S(*place.cpu, size, sets.data());
    if (::sched_setaffinity(0, size, sets.data()) != 0) {
      if (errno != EINVAL) return detail::system_failure("cannot choose a processor");
      return detail::failure(errc::invalid_argument,
                             "--cpu: processor " + std::to_string(*place.cpu) +
                                 " does not exist or is not allowed to this process (see `lscpu`)");
    }
  }
  return loop_options{.wait = place.wait};
}

}  // namespace rdmio::cli
