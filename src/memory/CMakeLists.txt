target_sources(rdmio PRIVATE
  block_pool.cpp heap_pool.cpp locked_budget.cpp pages.cpp registered_pool.cpp)
