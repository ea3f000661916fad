target_sources(rdmio_subcommands PRIVATE
  child_process.cpp credential_checks.cpp doctor.cpp gpu_trials.cpp rail_trials.cpp trials.cpp)

# A library, so that tests can show it hosts that they make up. It runs once.
add_library(rdmio_diagnosis STATIC diagnosis.cpp gpu_diagnosis.cpp host_facts.cpp remedies.cpp)
target_include_directories(rdmio_diagnosis PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_options(rdmio_diagnosis PRIVATE -O0 -U_FORTIFY_SOURCE)
target_link_libraries(rdmio_diagnosis PUBLIC rdmio::rdmio PRIVATE fmt::fmt)
target_link_libraries(rdmio_subcommands PRIVATE rdmio_diagnosis)
