target_sources(rdmio_subcommands PRIVATE
  connection_check.cpp host_report.cpp interruption_checks.cpp message_checks.cpp
  one_sided_checks.cpp order.cpp probe.cpp speed.cpp test_memory.cpp verify.cpp verify_command.cpp
  verify_service.cpp)
target_link_libraries(rdmio_subcommands PRIVATE ${CMAKE_DL_LIBS})
