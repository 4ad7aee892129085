// Holds kernels to their contract, before anything trusts them with an arena.
#pragma once

#include <cotan/check/subject.hpp>

namespace cotan::detail_ {

/// Runs each kernel of the program that `options` would give, alone and between guard bytes. Describes the first that
/// writes outside its outputs, changes an input, leaves an output unwritten, adds into one, does not repeat, or
/// does not work in place though it says so.
std::optional<std::string> audit_kernels(const Subject& subject, const CompileOptions& options);

}  // namespace cotan::detail_
