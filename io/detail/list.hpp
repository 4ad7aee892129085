// Lists in messages and in generated code.
#pragma once

#include <string>

namespace cotan::detail_ {

template <class Strings>
std::string join_list(const Strings& items, const char* separator = ", ") {
  std::string list;
  for (const std::string& item : items) list += (list.empty() ? "" : separator) + item;
  return list;
}

}  // namespace cotan::detail_
