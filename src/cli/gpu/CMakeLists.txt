target_sources(rdmio_subcommands PRIVATE gpu_block.cpp gpu_usage.cpp)
