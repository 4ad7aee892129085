// A checkpoint of release 1.1 from the middle of an epoch has each layer's own stream state, in the order of the calls:
// a convolution's last inputs, a recurrent layer's states, attention's last keys and values, and counts of steps.
#pragma once

#include <cotan/engine/detail/stream_slots.hpp>

namespace cotan::detail_ {

/// Moves that state from `slots.released` into the slots, once a model has asked for some.
void migrate_released_state(StreamSlots& slots);

}  // namespace cotan::detail_
