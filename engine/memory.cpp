#include <cotan/engine/detail/system.hpp>
#include <cotan/engine/error.hpp>
#include <cotan/engine/memory.hpp>

namespace cotan::detail_ {

Memory::Memory(Index bytes) {
  if (bytes == 0) return;
  block_.reset(system::allocate(bytes));
  require(block_ != nullptr, "out of memory: cannot allocate ", bytes, " bytes");
  std::fill_n(data(), bytes, std::byte{});
}

void Memory::Free::operator()(std::byte* block) const { system::release(block); }

}  // namespace cotan::detail_
