target_sources(rdmio PRIVATE error.cpp fork.cpp ip_address.cpp text.cpp url.cpp)
