target_sources(rdmio PRIVATE block_pool.cpp heap_pool.cpp)
