# Fails if LIBRARY needs a function of rdma-core that SIMULATOR lacks: the real one would be given
# a simulated object.
cmake_minimum_required(VERSION 3.25)

function(rdma_symbols result file kind)
  execute_process(COMMAND ${NM} ${kind} ${file} OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " [TU] _?(ibv|rdma)_[a-z0-9_]+" found "${listing}")
  list(TRANSFORM found REPLACE "^ . " "")
  list(REMOVE_DUPLICATES found)
  if(NOT "ibv_open_device" IN_LIST found)
    message(FATAL_ERROR "cannot read the symbols of ${file}")
  endif()
  set(${result} ${found} PARENT_SCOPE)
endfunction()

rdma_symbols(needed ${LIBRARY} --undefined-only)
rdma_symbols(defined ${SIMULATOR} --defined-only)
list(REMOVE_ITEM needed ${defined})
list(FILTER needed EXCLUDE REGEX "_str$")
if(needed)
  message(FATAL_ERROR "rdmio calls these, and src/sim does not define them: ${needed}")
endif()
