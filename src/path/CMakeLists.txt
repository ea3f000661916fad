target_sources(rdmio PRIVATE
  path.cpp schemes.cpp)
