#pragma once

#include <version>

// A missing file stops the compiler, where #error would be followed by dozens of other errors.
// clang-format off
#if __cplusplus <= 202002L
#include <rdmio needs C++23: compile with -std=c++23>
#elif !defined(__cpp_lib_expected)
#include <rdmio needs std::expected: use g++ 12, clang 19 or later>
#endif
// clang-format on

// For the fast path, which compilers think too long for a coroutine.
#ifdef __OPTIMIZE__
#define RDMIO_INLINE [[gnu::always_inline]]
#else
#define RDMIO_INLINE
#endif
