#include <cotan/engine/detail/access.hpp>
#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/train/detail/programs.hpp>
#include <cotan/train/detail/released_stream.hpp>

namespace cotan::detail_ {

void SameWeights::before(const Program& program) {
  if (runs_++ > 0) return;
  std::ranges::copy_if(only_read(program), std::back_inserter(weights_),
                       [](const Parameter& parameter) { return parameter.role() != Role::setting; });
  writes_ = Presence::summary_of(weights_).writes;
}

void SameWeights::after() const {
  require(
      runs_ <= 1 || Presence::summary_of(weights_).writes == writes_,
      "another thread has changed the model between two batches of this call: raise the batch size so that there is "
      "only one, or use a clone of the model");
}

Programs::Programs(Phase phase, GraphOptions options, Function build, Compile compile, Index kept)
    : phase_(phase), options_(std::move(options)), build_(std::move(build)), compile_(std::move(compile)), kept_(kept) {
  require(kept > 0 || kept == -1, "at least one program must be kept, not ", kept);
}

std::deque<Shape> Programs::draws_of_whole(Types inputs, Line line, Shard shard) const {
  std::deque<Shape> shapes;
  shard.first = 0;
  shard.count = shard.total;
  shard.next_draw = [&](const Shape& shape) { return shapes.emplace_back(shape); };
  for (Type& input : inputs) input.shape[0] = shard.total;
  const Graph graph(phase_, {.seed = options_.seed, .shard = shard, .stream = options_.stream});
  const Graph::Transaction never_committed(graph);
  build_(add_inputs(graph, inputs, line));
  return shapes;
}

void Programs::add(const Types& inputs, Line line, const std::optional<Shard>& shard) {
  static constexpr const char* unequal_draws =
      "processes cannot share a model whose count of random draws depends on the batch";
  GraphOptions options = options_;
  options.shard = shard;
  const auto draws =
      std::make_shared<std::deque<Shape>>(shard ? draws_of_whole(inputs, line, *shard) : std::deque<Shape>());
  if (shard) {
    options.shard->next_draw = [draws](const Shape&) {
      require(!draws->empty(), unequal_draws);
      const Shape shape = draws->front();
      draws->pop_front();
      return shape;
    };
  }
  const Graph graph(phase_, options);
  Graph::Transaction transaction(graph);
  const Vars vars = add_inputs(graph, inputs, line);
  const Vars outputs = build_(vars);
  require(draws->empty(), unequal_draws);
  const GraphContext& context = context_of(graph);
  const Shape samples = inputs[0].shape.slice(0, std::min(inputs[0].rank(), 1));
  recent_.push_front({vars, outputs, compile_(outputs), context.stream_form.value_or(StreamSlots::Form{samples})});
  by_hash_.emplace(hash_of(inputs, std::identity()), recent_.begin());
  transaction.commit();
  if (options.stream) migrate_released_state(slots_of(*options.stream));
  trim();
}

void Programs::trim() {
  constexpr Index most_rungs = 64;  // of a stream's ladder of block sizes, which is compiled only once
  const Index least = phase_ == Phase::inference && options_.stream ? most_rungs : fewest;
  Index count = 0;
  Index bytes = 0;
  for (auto entry = recent_.begin(); entry != recent_.end();) {
    const bool is_stale = entry != recent_.begin() && entry->program.stale();  // the first is about to be used
    if (!is_stale) {
      ++count;
      bytes += entry->description_bytes + own_result_bytes(entry->program);
    }
    if (!is_stale && (kept_ > 0 ? count <= kept_ : count <= least || bytes <= most_bytes)) {
      ++entry;
      continue;
    }
    const auto [first, last] = by_hash_.equal_range(hash_of(entry->input_types, std::identity()));
    by_hash_.erase(std::find_if(first, last, [&](const auto& known) { return known.second == entry; }));
    entry = recent_.erase(entry);
  }
}

Programs::Entry& Programs::load(std::span<const Tensor> inputs, Line line, const std::optional<Shard>& shard) {
  Entry& entry = find(inputs, line, &Tensor::type, shard);
  for (std::size_t i = 0; i < inputs.size(); ++i) set_unchecked(entry.program, i, inputs[i].data());
  return entry;
}

const Programs::Entry& Programs::run(std::span<const Tensor> inputs, Line line) {
  Entry& entry = load(inputs, line);
  fprop(entry);
  return entry;
}

const Programs::Entry& Programs::latest() const {
  require(!recent_.empty(), "no step has run yet");
  return recent_.front();
}

bool Programs::latest_takes(const Dataset& batch) const {
  return !recent_.empty() && roles_ == roles_of(batch) &&
         std::ranges::equal(latest().input_types, batch.tensors(), {}, {}, &Tensor::type) && !latest().program.stale();
}

}  // namespace cotan::detail_
