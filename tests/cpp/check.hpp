// The whole test framework. It needs only printf, so the tests also run under emulation.
#pragma once

#include <cstdio>

namespace check {

inline int passed = 0;
inline int failed = 0;

inline bool record(bool ok, const char* expression, const char* file, int line) {
  if (!ok && failed < 20) std::printf("%s:%d: failed: %s\n", file, line, expression);
  ++(ok ? passed : failed);
  return ok;
}

// What main returns. A program that checked nothing fails.
inline int result() {
  std::printf("%d checks held, %d did not\n", passed, failed);
  return failed == 0 && passed > 0 ? 0 : 1;
}

}  // namespace check

#define CHECK(...) check::record(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
