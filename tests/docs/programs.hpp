#pragma once

// Joins the whole programs of the docs into one, whose first argument says which to run. It
// includes little, so that they must include what they use.

#include <cstdio>
#include <cstring>

namespace docs {

struct program {
  program(const char* called, int (*entry)()) : name(called), plain(entry) {}
  program(const char* called, int (*entry)(int, char**)) : name(called), with_arguments(entry) {}

  static inline const program* last = nullptr;

  const char* name;
  int (*plain)() = nullptr;
  int (*with_arguments)(int, char**) = nullptr;
  const program* previous = enlist();

 private:
  const program* enlist() const {
    const program* const before = last;
    last = this;
    return before;
  }
};

}  // namespace docs

int main(int argc, char** argv) {
  for (const auto* each = docs::program::last; each != nullptr && argc > 1; each = each->previous) {
    if (std::strcmp(each->name, argv[1]) != 0) continue;
    return each->plain != nullptr ? each->plain() : each->with_arguments(argc - 1, argv + 1);
  }
  std::fputs("the first argument must name a program of the docs\n", stderr);
  return 2;
}
