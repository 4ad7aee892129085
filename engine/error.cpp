#include <cotan/engine/error.hpp>

namespace cotan::detail_ {

std::string join_parts(std::initializer_list<Printable> parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  for (const Printable& part : parts) part.print(stream, part.value);
  return stream.str();
}

void throw_parts(std::initializer_list<Printable> parts) { throw Error(join_parts(parts)); }

}  // namespace cotan::detail_
