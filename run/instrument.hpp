// Wrapping kernels for DebugOptions, so that a program without them pays nothing.
#pragma once

#include <cotan/engine/debug.hpp>
#include <cotan/run/machine.hpp>

namespace cotan::detail_ {

/// Throws if an output holds NaN afterwards.
Kernel guarded_against_nan(Kernel kernel, const Preparation& node, Machine& machine);

/// Adds each call to `time`, which must outlive the kernel.
Kernel timed(Kernel kernel, OpTime& time, Machine& machine);

}  // namespace cotan::detail_
