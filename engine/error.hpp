// The one exception type of cotan, and the one-line ways to throw it. The library never aborts. Only std::bad_alloc
// from a standard container, and what a program's own layers and callbacks throw, can come out as they are.
#pragma once

#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>

namespace cotan {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail_ {

/// A part of a message without its type, so that the thousands of checks share one copy of the code that prints.
struct Printable {
  template <class T>
  explicit Printable(const T& part)
      : value(std::addressof(part)),
        print([](std::ostream& stream, const void* address) { stream << *static_cast<const T*>(address); }) {}

  const void* value;
  void (*print)(std::ostream&, const void*);
};

/// Text in quotes and manipulators become pointers, and all else stays where it is.
template <class T>
using Passed = std::conditional_t<std::is_array_v<T> || std::is_function_v<T>, std::decay_t<const T>, const T&>;

std::string join_parts(std::initializer_list<Printable> parts);
[[noreturn]] void throw_parts(std::initializer_list<Printable> parts);

}  // namespace detail_

/// Joins anything that can be printed. Numbers look the same in every locale.
template <class... Parts>
std::string message(const Parts&... parts) {
  return detail_::join_parts({detail_::Printable(static_cast<detail_::Passed<Parts>>(parts))...});
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  detail_::throw_parts({detail_::Printable(static_cast<detail_::Passed<Parts>>(parts))...});
}

template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail(parts...);
}

}  // namespace cotan
