target_sources(rdmio PRIVATE error.cpp ip_address.cpp text.cpp url.cpp)
