// Holds an op to what it says of its axes.
#pragma once

#include <cotan/check/site.hpp>

namespace cotan::detail_ {

/// Along each axis that the op does not claim to mix, it disturbs single positions of the inputs and sees which outputs
/// move. Where the compiler could cut that axis, it also compares tiles with the whole. `checked` counts the axes.
std::optional<std::string> find_wrong_axes(const Site& site, Index& checked);

}  // namespace cotan::detail_
