add_test_program(conformance_sim_tests TIMEOUT 240 SOURCES sim_subjects.cpp
  LIBRARIES conformance_cases rdmio::sim)
