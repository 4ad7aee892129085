// It must compile: a program may use the whole of cotan's namespace, and still have these names for itself.
#include <cotan/cotan.hpp>

using namespace cotan;

namespace detail {
constexpr int one = 1;
}

constexpr int c = 1, cpu = 1, functors = 1, operators = 1;
static_assert(detail::one + c + cpu + functors + operators == 5);
