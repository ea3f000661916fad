target_sources(rdmio PRIVATE
  schemes.cpp)
