// A plan that is bound to the memory of a machine, and so can run.
#pragma once

#include <cotan/compiler/plan.hpp>
#include <cotan/engine/detail/access.hpp>
#include <cotan/run/binding.hpp>
#include <cotan/run/kept.hpp>
#include <cotan/run/worker_choice.hpp>
#include <deque>

namespace cotan::detail_ {

class Executable;

/// Memory that programs take turns to use. It grows to what the largest needs. They all have one device.
struct Arena {
  std::shared_ptr<std::byte> block;
  Index bytes = 0;
  const Executable* user = nullptr;
  /// Set by an owner who takes the turns for all of them, which saves a locked instruction in each run.
  Presence::Flag* flag = nullptr;
};

class Executable {
 public:
  Executable(Plan plan, const Compilation& options);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  const Plan& plan() const { return plan_; }
  Machine& machine() const { return *machine_; }

  /// Whether the arena is as this program left it. If not, `take_arena` must come before any other use.
  bool has_arena() const { return arena_->user == this; }
  void take_arena();

  std::byte* address(Id buffer) const { return addresses_[buffer]; }

  /// Runs those steps of the prologue that depend on a parameter which has changed since they last ran,
  /// here or in a program that shares their results.
  void refresh();
  /// Has the next `refresh` run them all.
  void forget_prologue() const { kept_.forget_results(); }
  /// Whether a parameter that the prologue or the backward stage reads has changed since `refresh`.
  bool is_outdated() const;

  /// Of the results of the prologue that no other program shares.
  Index own_result_bytes() const { return kept_.own_bytes(plan_); }

  /// The forward stage goes on to the commit, whose targets are `claimed`. An exception from a kernel comes out as an
  /// Error that names its node.
  void forward(Claim& claimed);
  void backward();
  /// The same message for a fault that a GPU has recorded by now, once.
  std::optional<std::string> take_fault() const;

  /// When profiling, one entry a step.
  std::deque<OpTime> times;

 private:
  /// A stage, and the memory that it is bound in.
  struct Bound {
    Binding binding;
    Memory memory{binding.bytes()};
  };

  void instrument(Plan::Step& step, const CompileOptions& options);
  void stamp_prologue();
  void choose_prologue_steps();
  std::uint64_t stamp_now(Id buffer) const { return stamp_of(plan_.parameters[plan_.buffers[buffer].offset]); }
  /// All of its steps, or a range.
  void run(Stage stage, cuda::Queue& queue, auto... range) const;
  /// The name under which a GPU may replay some steps, unless one of them waits.
  std::optional<Machine::Routine> routine(Stage stage, std::size_t steps = 0) const {
    return waits_ ? std::nullopt : std::optional(Machine::Routine(static_cast<int>(stage), steps));
  }

  Plan plan_;
  bool waits_;
  std::unique_ptr<Machine> machine_;
  std::shared_ptr<Arena> arena_;
  std::byte* bound_to_ = nullptr;
  KeptValues kept_;
  WorkerChoice choice_;
  std::vector<std::byte*> addresses_;  // of each buffer
  std::vector<Bound> stages_;

  std::vector<Id> watched_;            // the buffers of the parameters that `is_outdated` is about
  std::vector<std::uint64_t> stamps_;  // of those, and of each value of the prologue, among all buffers
  std::vector<bool> needed_;           // each buffer, while the prologue's steps are chosen
  std::vector<bool> chosen_;           // each step of the prologue
};

}  // namespace cotan::detail_
