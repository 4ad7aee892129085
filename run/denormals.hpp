// The floating-point mode that kernels run in, which a thread sets for the length of its work and then puts back.
//
// Results are flushed to zero: arithmetic on denormal numbers is up to a hundred times slower on some processors, and
// the optimizer state of an unused weight decays into them. And nothing traps: vector code computes in lanes that hold
// no element, and computes values that it then discards.
#pragma once

#include <cstdint>

namespace cotan::detail_ {

/// A thread's register for how it rounds, what traps, and what it does with denormals.
using FloatMode = std::uint64_t;

#if defined(__x86_64__)
inline constexpr FloatMode flush_to_zero = 1U << 15;
constexpr FloatMode without_traps(FloatMode mode) { return mode | 0x1f80; }
inline FloatMode float_mode() { return __builtin_ia32_stmxcsr(); }
inline void set_float_mode(FloatMode mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
inline constexpr FloatMode flush_to_zero = 1U << 24;
constexpr FloatMode without_traps(FloatMode mode) { return mode & ~FloatMode{0x9f00}; }
inline FloatMode float_mode() {
  FloatMode mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(FloatMode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
inline constexpr FloatMode flush_to_zero = 0;
constexpr FloatMode without_traps(FloatMode mode) { return mode; }
inline FloatMode float_mode() { return 0; }
inline void set_float_mode(FloatMode) {}
#endif

/// It reads the mode only once, since a reading waits for all arithmetic before it.
class DenormalScope {
 public:
  explicit DenormalScope(bool flush) : own_(without_traps(flush ? outer_ | flush_to_zero : outer_ & ~flush_to_zero)) {
    if (own_ != outer_) set_float_mode(own_);
  }
  DenormalScope(const DenormalScope&) = delete;
  DenormalScope& operator=(const DenormalScope&) = delete;
  ~DenormalScope() {
    if (own_ != outer_) set_float_mode(outer_);
  }

 private:
  FloatMode outer_ = float_mode();
  FloatMode own_;
};

}  // namespace cotan::detail_
