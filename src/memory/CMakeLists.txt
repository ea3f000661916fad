target_sources(rdmio PRIVATE
  block_pool.cpp buffer_chunk.cpp buffer_pool.cpp heap_pool.cpp locked_budget.cpp mapping_count.cpp
  pages.cpp pin_cache.cpp public_memory.cpp region.cpp registered_pool.cpp registrar.cpp
  registration.cpp unpinnable.cpp gpu/copy_thread.cpp gpu/cuda_driver.cpp gpu/cuda_gpu.cpp
  gpu/cuda_pages.cpp gpu/cuda_streams.cpp gpu/gpu_copier.cpp gpu/gpu_gate.cpp gpu/pci_distance.cpp)
