#include <cotan/run/executable.hpp>
#include <cotan/run/targets.hpp>
#include <cotan/train/dataset.hpp>
#include <cotan/train/detail/blocks.hpp>
#include <cotan/train/detail/cutting.hpp>
#include <cotan/train/predictor.hpp>

namespace cotan {
namespace {

using detail_::Presence;

constexpr const char* predictor_in_use =
    "two threads are using one Predictor: give each its own, which may share the model";

/// For a caller whose turn is `busy`, as it is while a program is compiled, so that no writer waits for that.
std::vector<Tensor> outputs_of(const detail_::Programs& programs, detail_::Programs::Entry& loaded,
                               const Presence::Turn& turn) {
  turn.change_to(Presence::reading);
  programs.fprop(loaded);
  turn.change_to(Presence::busy);
  std::vector<Tensor> outputs;
  for (std::size_t i = 0; i < loaded.output_types.size(); ++i)
    detail_::get_unchecked(loaded.program, i, outputs.emplace_back(loaded.output_types[i]).data());
  return outputs;
}

void require_size(const Predictor::Input& input, Index size) {
  if (input.size != size)
    fail("the input is ", input.type, ", and cannot be set to ", Type{input.type.dtype, {input.size}});
}

void require_outputs(std::span<const Predictor::Output> outputs, const detail_::Programs::Entry& entry) {
  if (outputs.size() > entry.outputs.size())
    fail("there is room for ", outputs.size(), " outputs, but the model gives ", entry.outputs.size());
}

void require_room(const Predictor::Output& output, const Type& type, Index size) {
  if (output.size != size || output.dtype != type.dtype)
    fail("the model gives ", type, ", but the output has room for ", output.size, " of ", output.dtype);
}

}  // namespace

struct Predictor::Data {
  Data(std::optional<Index> most, std::optional<StreamState> state, std::shared_ptr<detail_::Blocks> rungs,
       detail_::Programs empty, detail_::Cutter own_cutter)
      : batch(most),
        stream(std::move(state)),
        blocks(std::move(rungs)),
        programs(std::move(empty)),
        cutter(std::move(own_cutter)) {}

  /// For inputs without a program of their own types. The caller's turn is for reading. In a stream, the result may be
  /// for a padded block, and then has one more input.
  detail_::Programs::Entry& find_other(std::span<const Input> inputs, Line line, const Presence::Turn& turn) {
    if (detail_::Programs::Entry* padded = blocks ? blocks->find_padded(programs, inputs) : nullptr) return *padded;
    turn.change_to(Presence::busy);
    detail_::Programs::Entry& entry =
        blocks ? blocks->prepare(programs, inputs, line, turn) : programs.find(inputs, line, &Input::type);
    turn.change_to(Presence::reading);
    return entry;
  }

  void run_padded(detail_::Programs::Entry& entry, std::span<const Input> inputs, std::span<const Output> outputs) {
    for (const Input& input : inputs) require_size(input, input.type.size());
    require_outputs(outputs, entry);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Type type = blocks->output_type(entry, i);
      require_room(outputs[i], type, type.size());
    }
    blocks->set(entry, inputs);
    programs.fprop(entry);
    for (std::size_t i = 0; i < outputs.size(); ++i) blocks->get(entry, i, outputs[i].data);
  }

  std::vector<Tensor> call_stream(std::span<const Tensor> tensors, Line line, const Presence::Turn& turn) {
    require(!tensors.empty(), "at least one input is needed");
    const std::vector<Input> inputs(tensors.begin(), tensors.end());
    turn.change_to(Presence::reading);
    detail_::Programs::Entry* found = programs.find_kept(inputs, &Input::type);
    detail_::Programs::Entry& entry = found != nullptr ? *found : find_other(inputs, line, turn);
    if (entry.input_types.size() == inputs.size()) return outputs_of(programs, programs.load(tensors, line), turn);
    std::vector<Tensor> results;
    for (std::size_t i = 0; i < entry.outputs.size(); ++i) results.emplace_back(blocks->output_type(entry, i));
    run_padded(entry, inputs, std::vector<Output>(results.begin(), results.end()));
    return results;
  }

  std::optional<Index> batch;  // none, to take the inputs whole
  std::optional<StreamState> stream;
  std::shared_ptr<detail_::Blocks> blocks;  // of a stream
  Presence::Flag flag = Presence::idle;     // of all the programs
  detail_::Programs programs;
  detail_::Cutter cutter;
};

Predictor::Predictor(Layer model, const PredictorOptions& options) {
  detail_::validate(options.device);
  require(options.batch > 0, "the batch size must be at least 1, not ", options.batch);
  detail_::Cutter cutter(model, options.seed, {.device = options.device, .max_arena_bytes = options.max_arena_bytes},
                         /*merges_totals=*/false);
  const auto blocks = options.stream ? std::make_shared<detail_::Blocks>() : nullptr;
  const auto build = [blocks, model = std::move(model)](const Vars& inputs) {
    return blocks ? blocks->build(model, inputs) : model.call(inputs);
  };
  const detail_::Compilation how =
      detail_::sharing_an_arena({.device = options.device, .max_arena_bytes = options.max_arena_bytes});
  const auto finish = [how](const Vars& outputs) { return detail_::compile_step(outputs, how, {}); };
  GraphOptions graphs{.seed = options.seed};
  if (options.stream) graphs.stream.emplace(options.longest_stream, options.stream_axis);
  data_ = std::make_unique<Data>(options.whole ? std::nullopt : std::optional(options.batch), graphs.stream, blocks,
                                 detail_::Programs(Phase::inference, graphs, build, finish, options.kept_programs),
                                 std::move(cutter));
  how.arena->flag = &data_->flag;
}

Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

std::vector<Tensor> Predictor::call(std::span<const Tensor> inputs, Line line) {
  const Presence::Turn turn(data_->flag, Presence::busy, predictor_in_use);
  if (data_->stream) return data_->call_stream(inputs, line, turn);
  if (!data_->batch) {
    require(!inputs.empty(), "at least one input is needed");
    return outputs_of(data_->programs, data_->programs.load(inputs, line), turn);
  }
  std::vector<Tensor> all;
  const Index samples = detail_::count_samples(
      inputs, ". pad_sequences makes a batch of sequences, and a predictor with the option whole takes any shapes");
  const detail_::Cut cut = data_->cutter.cut(inputs, samples, *data_->batch, line);
  detail_::SameWeights same;
  for (const std::vector<Index>& rows : samples > 0 ? make_batches(samples, cut.batch, {.join_single = cut.join_single})
                                                    : std::vector<std::vector<Index>>(1)) {
    std::vector<Tensor> batch;
    for (const Tensor& input : inputs) batch.push_back(select_rows(input, rows));
    detail_::Programs::Entry& ran = cut.explaining([&]() -> auto& { return data_->programs.load(batch, line); });
    for (const Type& type : ran.output_types) {
      require(type.rank() > 0 && type.shape[0] == std::ssize(rows), "the model gave ", type, " for ", rows.size(),
              " samples. If its first axis does not count samples, give the predictor the option whole");
    }
    if (samples > cut.batch) same.before(ran.program);
    const std::vector<Tensor> parts = outputs_of(data_->programs, ran, turn);
    same.after();
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Tensor& part = parts[i];
      Type whole = part.type();
      whole.shape[0] = samples;
      if (all.size() == i) all.emplace_back(whole);
      require(all[i].type() == whole, "the shape of the model's output depends on the batch size");
      if (!rows.empty())
        std::copy_n(part.data(), part.type().bytes(), all[i].data() + rows[0] * (whole.bytes() / samples));
    }
  }
  return all;
}

void Predictor::run(std::span<const Input> inputs, std::span<const Output> outputs, Line line) {
  const Presence::Turn turn(data_->flag, Presence::reading, predictor_in_use);
  require(!inputs.empty(), "at least one input is needed");
  detail_::Programs::Entry* found = data_->programs.find_kept(inputs, &Input::type);
  detail_::Programs::Entry& entry = found != nullptr ? *found : data_->find_other(inputs, line, turn);
  if (found == nullptr && entry.input_types.size() > inputs.size()) return data_->run_padded(entry, inputs, outputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) require_size(inputs[i], entry.input_sizes[i]);
  require_outputs(outputs, entry);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    require_room(outputs[i], entry.output_types[i], entry.output_sizes[i]);
  for (std::size_t i = 0; i < inputs.size(); ++i) detail_::set_unchecked(entry.program, i, inputs[i].data);
  data_->programs.fprop(entry);
  for (std::size_t i = 0; i < outputs.size(); ++i) detail_::get_unchecked(entry.program, i, outputs[i].data);
}

void Predictor::run(const Shape& shape, std::span<const float> input, std::span<float> output, Line line) {
  run({Input(shape, input)}, {Output(output)}, line);
}

void Predictor::run(const Shape& shape, std::span<const double> input, std::span<double> output, Line line) {
  run({Input(shape, input)}, {Output(output)}, line);
}

void Predictor::reset_stream() {
  const Presence::Turn turn(data_->flag, Presence::busy, predictor_in_use);
  require(data_->stream.has_value(), "only a predictor with the option stream has a state to reset");
  data_->stream->reset();
}

}  // namespace cotan
