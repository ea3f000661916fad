#pragma once

#include <string>
#include <vector>

#include "cli/doctor/finding.hpp"
#include "cli/doctor/gpu_report.hpp"

namespace rdmio::cli {

struct doctor_report {
  struct section {
    std::string subject;
    findings found = {};
  };

  std::vector<section> sections;
  std::vector<gpu_report> gpus;
};

}  // namespace rdmio::cli
