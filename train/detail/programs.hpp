// The programs of one model for one purpose, compiled on demand for each shape of batch.
#pragma once

#include <cotan/engine/detail/stream_slots.hpp>
#include <cotan/engine/function.hpp>
#include <cotan/run/program.hpp>
#include <cotan/train/dataset.hpp>
#include <cotan/train/predictor.hpp>
#include <deque>
#include <list>
#include <unordered_map>

namespace cotan::detail_ {

/// For a result that takes a run for each batch, between which another thread could train.
class SameWeights {
 public:
  /// Before each run, and then after it. The error comes only from the second run on.
  void before(const Program& program);
  void after() const;

 private:
  Parameters weights_;
  std::uint64_t writes_ = 0;
  Index runs_ = 0;
};

class Programs {
 public:
  struct Entry {
    Vars inputs;
    Vars outputs;
    Program program;
    StreamSlots::Form stream_form;
    Types input_types = types_of(inputs);
    Types output_types = types_of(outputs);
    std::vector<Index> input_sizes = sizes_of(input_types);
    std::vector<Index> output_sizes = sizes_of(output_types);
    Index description_bytes = detail_::description_bytes(program);
  };

  using Compile = std::function<Program(const Vars& outputs)>;

  /// Unless a count is given, the latest programs are kept while they fit in so much memory, beside their arena. A few
  /// are kept whatever they take, or a short last batch could push the full one's out in each epoch.
  static constexpr Index most_bytes = Index{256} << 20;
  static constexpr Index fewest = 4;

  /// `build` gives the outputs of a graph from its inputs. `kept` is as in PredictorOptions.
  Programs(Phase phase, GraphOptions options, Function build, Compile compile,
           Index kept = PredictorOptions().kept_programs);

  /// Drops the programs if they were built for batches whose tensors have other roles.
  void expect(const Roles& roles) {
    if (std::exchange(roles_, roles) == roles) return;
    by_hash_.clear();
    recent_.clear();
  }

  /// The program for inputs of these types, if one is kept.
  template <class Inputs, class TypeOf>
  Entry* find_kept(const Inputs& inputs, TypeOf type_of, const Shard* shard = nullptr) {
    const auto same = [](const Type& a, const Type& b) {  // which == would call memcmp for
      return a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape, std::equal_to());
    };
    const auto fits = [&](const Entry& entry) {
      return std::ranges::equal(entry.input_types, inputs, same, {}, type_of) && !entry.program.stale() &&
             (shard == nullptr || entry.inputs[0].graph().options().shard.value_or(*shard).total == shard->total);
    };
    if (!recent_.empty() && fits(recent_.front())) return &recent_.front();
    for (auto [next, end] = by_hash_.equal_range(hash_of(inputs, type_of)); next != end; ++next) {
      if (!fits(*next->second)) continue;
      recent_.splice(recent_.begin(), recent_, next->second);
      return &recent_.front();
    }
    return nullptr;
  }

  /// That, or else a new one. Errors name `line` unless they come from a later one of the user's.
  template <class Inputs, class TypeOf>
  Entry& find(const Inputs& inputs, Line line, TypeOf type_of, const std::optional<Shard>& shard = {}) {
    if (Entry* kept = find_kept(inputs, type_of, shard ? &*shard : nullptr)) return *kept;
    Types types(inputs.size());
    std::ranges::transform(inputs, types.begin(), type_of);
    add(types, line, shard);
    return recent_.front();
  }

  /// The same, with its inputs set.
  Entry& load(std::span<const Tensor> inputs, Line line, const std::optional<Shard>& shard = {});

  /// For the entry that has just been loaded. In a stream, it first checks that it goes on from the last block.
  void fprop(Entry& entry) const {
    if (options_.stream) slots_of(*options_.stream).go_on_with(entry.stream_form);
    fprop_unchecked(entry.program);
  }

  /// Both.
  const Entry& run(std::span<const Tensor> inputs, Line line);

  const Entry& latest() const;
  /// Whether that is the program for this batch too.
  bool latest_takes(const Dataset& batch) const;

 private:
  static std::vector<Index> sizes_of(const Types& types) {
    std::vector<Index> sizes(types.size());
    std::ranges::transform(types, sizes.begin(), &Type::size);
    return sizes;
  }

  template <class Inputs, class TypeOf>
  static std::uint64_t hash_of(const Inputs& inputs, TypeOf type_of) {
    std::uint64_t hash = 0;
    for (const auto& input : inputs) {
      for (const Index size : std::invoke(type_of, input).shape) hash = hash * 1'000'003 + size;
    }
    return hash;
  }

  /// The shapes of the random draws of a graph for the whole batch, which show where the samples are in each.
  std::deque<Shape> draws_of_whole(Types inputs, Line line, Shard shard) const;
  void add(const Types& inputs, Line line, const std::optional<Shard>& shard);
  /// Drops the programs that are stale, and the oldest of those beyond the limit.
  void trim();

  Phase phase_;
  GraphOptions options_;
  Function build_;
  Compile compile_;
  Index kept_;
  Roles roles_;
  std::list<Entry> recent_;  // the latest first
  std::unordered_multimap<std::uint64_t, std::list<Entry>::iterator> by_hash_;
};

}  // namespace cotan::detail_
