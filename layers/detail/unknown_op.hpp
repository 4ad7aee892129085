// A custom op may have neither `axes` nor a lowering. Streams and padding then learn what they can by running it.
#pragma once

#include <cotan/engine/op.hpp>

namespace cotan::detail_ {

/// Whether the op gives for pieces of an axis what it gives for the whole, on made-up data of several ranges. That axis
/// of all its outputs is meant, and of the inputs that are `cut`.
bool seems_to_keep(const OpPtr& op, const Types& inputs, const std::vector<bool>& cut, int axis);

}  // namespace cotan::detail_
