// Values that outlive graphs: weights, running statistics, counters, rates. A Parameter is a shared handle, so copies
// refer to the same tensor. It may start without a value and get one when a graph first gives its shape. From then
// on it keeps one type, one plain layout and one address, and every write goes in place.
//
// Threads may share one that has its value: `set` and the steps of programs take turns, and a program's run sees the
// values of one moment. What `value` and `edit` return is plain memory, which no other thread may write meanwhile.
#pragma once

#include <atomic>
#include <cotan/engine/tensor.hpp>
#include <functional>
#include <memory>
#include <string>

namespace cotan {

class Parameter;

namespace detail_ {
class Machine;
class Writing;
struct Usage;

/// Why the files of an earlier release lack a parameter.
struct Absence {
  /// Both are empty if it was a constant there, and so keeps its value. If it was one with another parameter, these are
  /// how their names end.
  std::string own{}, merged_with{};
};
void allow_absence(const Parameter& parameter, const Absence& absence = {});
const Absence* allowed_absence(const Parameter& parameter);
}  // namespace detail_

/// A shared on/off setting that decides what a graph looks like. A graph remembers the position that it read, so
/// that a program knows when it is out of date.
class Switch {
 public:
  explicit Switch(bool on = false) : on_(std::make_shared<std::atomic<bool>>(on)) {}

  bool on() const { return *on_; }
  void set(bool on) const { *on_ = on; }

  /// Equal for the handles of one switch, and only for them.
  const void* identity() const { return on_.get(); }

 private:
  std::shared_ptr<std::atomic<bool>> on_;
};

enum class Role : std::uint8_t {
  weight,            ///< trained by optimizers
  undecayed_weight,  ///< the same, but exempt from weight decay
  state,             ///< changed by the updates that graphs declare, as running statistics are
  setting,           ///< steers a run but is not part of what was learned: a rate, a limit, a random counter
};

/// Makes a parameter's first value. The seed is particular to the graph's seed and the parameter's name.
using Initializer = std::function<Tensor(const Type& type, std::uint64_t seed)>;

class Parameter {
 public:
  /// Without a value yet.
  Parameter() : Parameter(Role::weight) {}
  explicit Parameter(Role role);
  explicit Parameter(Tensor value, Role role = Role::weight);

  /// The name belongs to the handle, since a shared parameter can be known under several.
  const std::string& name() const { return name_; }
  Parameter named(std::string name) const;

  Role role() const;
  bool trainable() const { return role() == Role::weight || role() == Role::undecayed_weight; }
  bool has_value() const;

  /// An error before the parameter has a value. After a step on a GPU, this call is what fetches the new one.
  const Tensor& value() const;

  /// Gives the parameter its first value, or overwrites it with one of the same type.
  void set(const Tensor& value) const;

  /// The elements, for changing them at any time between runs. From then on, a program that keeps a folded or packed
  /// copy of them, or one on a GPU, reads them all at each run to see whether they have changed. `set` costs nothing
  /// later.
  template <class T>
  View<T> edit() const {
    return lend().view<T>();
  }

  /// Counts the writes, and the calls of `edit`.
  std::uint64_t version() const;

  /// While this is on, neither optimizers nor declared updates change the parameter.
  const Switch& frozen() const;

  /// An independent copy.
  Parameter clone() const;

  /// Equal for the handles of one parameter, and only for them.
  const void* identity() const { return data_.get(); }
  bool operator==(const Parameter& other) const { return data_ == other.data_; }

 private:
  friend class Graph;
  friend class detail_::Machine;
  friend class detail_::Writing;
  friend struct detail_::Usage;
  friend void detail_::allow_absence(const Parameter& parameter, const detail_::Absence& absence);
  friend const detail_::Absence* detail_::allowed_absence(const Parameter& parameter);
  struct Data;

  Tensor& lend() const;
  void forget_value() const;

  /// The copy in the GPU's memory, brought up to date, and the news that a program is writing to that copy.
  std::shared_ptr<std::byte> on_gpu() const;
  void written_on_gpu() const;

  std::shared_ptr<Data> data_;
  std::string name_;
};

using Parameters = std::vector<Parameter>;

}  // namespace cotan
