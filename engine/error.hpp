// The one exception type of cotan, and the one-line ways to throw it. The library never aborts. Only std::bad_alloc
// from a standard container, and what a program's own layers and callbacks throw, can come out as they are.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace cotan {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Joins anything that can be printed. Numbers look the same in every locale.
template <class... Parts>
std::string message(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  (stream << ... << parts);
  return stream.str();
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(message(parts...));
}

template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail(parts...);
}

}  // namespace cotan
