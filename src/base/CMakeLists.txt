target_sources(rdmio PRIVATE error.cpp text.cpp)
