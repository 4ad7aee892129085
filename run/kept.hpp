// The results of prologues, such as folded and packed weights. Most do not depend on the batch, so all programs of a
// model keep one copy: two values are the same if equal ops compute them from the same values, on equal devices.
//
// No parameter changes while a program that uses it runs, so all programs that are running agree on whether a result
// is stale. None of them reads a stale one, and none writes one that is not. The first to lock it computes it.
#pragma once

#include <atomic>
#include <cotan/compiler/plan.hpp>
#include <cotan/run/machine.hpp>

namespace cotan::detail_ {

struct Kept {
  static constexpr std::uint64_t nothing = 0;

  std::shared_ptr<std::byte> memory;
  /// A hash of the versions of the parameters that it was computed from, or `nothing`.
  std::atomic<std::uint64_t> stamp = nothing;
  /// It is no mutex, since ThreadSanitizer cannot follow a thread that holds more than 64.
  std::atomic<int> is_locked = 0;
};

struct Recipe;

/// One program's share.
class KeptValues {
 public:
  /// It takes what it can from the programs that exist, and allocates the rest. Only programs of one `family` share.
  KeptValues(const Plan& plan, Machine& machine, const Device& device, const void* family);

  /// Null for a buffer of another place.
  Kept* operator[](Id buffer) const { return of_buffer_[buffer].get(); }
  void forget_results() const;
  /// Of those that no other program shares.
  Index own_bytes(const Plan& plan) const;

  /// Whether any result was computed from other parameters than `stamps` says for its buffer.
  bool any_stale(const std::vector<std::uint64_t>& stamps) const;

  /// Has `compute()` fill the results that are still stale once it has locked them. If that throws, they stay so.
  template <class Compute>
  void renew(const std::vector<std::uint64_t>& stamps, const Compute& compute) {
    lock_stale(stamps);
    try {
      compute();
    } catch (...) {
      unlock();
      throw;
    }
    for (const Id buffer : locked_) of_buffer_[buffer]->stamp = stamps[buffer];
    unlock();
  }

 private:
  void lock_stale(const std::vector<std::uint64_t>& stamps);
  void unlock();

  std::vector<std::shared_ptr<Kept>> of_buffer_;
  std::vector<Id> buffers_;  // those that are kept, in the order in which all programs lock them
  std::vector<Id> locked_;
  std::vector<std::shared_ptr<Recipe>> recipes_;
};

}  // namespace cotan::detail_
