#include <cotan/run/executable.hpp>
#include <cotan/run/targets.hpp>
#include <cotan/train/dataset.hpp>
#include <cotan/train/detail/programs.hpp>
#include <cotan/train/predictor.hpp>

namespace cotan {
namespace {

using detail::Presence;

constexpr const char* predictor_in_use =
    "two threads are using one Predictor: give each its own, which may share the model";

/// For a caller whose turn is `busy`, as it is while a program is compiled, so that no writer waits for that.
std::vector<Tensor> outputs_of(const detail::Programs& programs, detail::Programs::Entry& loaded,
                               const Presence::Turn& turn) {
  turn.change_to(Presence::reading);
  programs.fprop(loaded);
  turn.change_to(Presence::busy);
  std::vector<Tensor> outputs;
  for (std::size_t i = 0; i < loaded.output_types.size(); ++i)
    detail::get_unchecked(loaded.program, i, outputs.emplace_back(loaded.output_types[i]).data());
  return outputs;
}

}  // namespace

struct Predictor::Data {
  Data(std::optional<Index> most, std::optional<StreamState> state, detail::Programs empty)
      : batch(most), stream(std::move(state)), programs(std::move(empty)) {}

  std::optional<Index> batch;  // none, to take the inputs whole
  std::optional<StreamState> stream;
  Presence::Flag flag = Presence::idle;  // of all the programs
  detail::Programs programs;
};

Predictor::Predictor(Layer model, const PredictorOptions& options) {
  detail::validate(options.device);
  require(options.batch > 0, "the batch size must be at least 1, not ", options.batch);
  const auto build = [model = std::move(model)](const Vars& inputs) { return model.call(inputs); };
  const detail::Compilation how =
      detail::sharing_an_arena({.device = options.device, .max_arena_bytes = options.max_arena_bytes});
  const auto finish = [how](const Vars& outputs) { return detail::compile_step(outputs, how, {}); };
  GraphOptions graphs{.seed = options.seed};
  if (options.stream) graphs.stream.emplace(options.longest_stream);
  const Index batch = options.stream ? std::numeric_limits<Index>::max() : options.batch;
  data_ = std::make_unique<Data>(options.whole ? std::nullopt : std::optional(batch), graphs.stream,
                                 detail::Programs(Phase::inference, graphs, build, finish, options.kept_programs));
  how.arena->flag = &data_->flag;
}

Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

std::vector<Tensor> Predictor::call(std::span<const Tensor> inputs, Line line) {
  const Presence::Turn turn(data_->flag, Presence::busy, predictor_in_use);
  if (!data_->batch) {
    require(!inputs.empty(), "at least one input is needed");
    return outputs_of(data_->programs, data_->programs.load(inputs, line), turn);
  }
  std::vector<Tensor> all;
  const Index samples = detail::count_samples(
      inputs, ". pad_sequences makes a batch of sequences, and a predictor with the option whole takes any shapes");
  detail::SameWeights same;
  for (const std::vector<Index>& rows : samples > 0 ? make_batches(samples, *data_->batch, {.join_single = false})
                                                    : std::vector<std::vector<Index>>(1)) {
    std::vector<Tensor> batch;
    for (const Tensor& input : inputs) batch.push_back(select_rows(input, rows));
    detail::Programs::Entry& ran = data_->programs.load(batch, line);
    for (const Type& type : ran.output_types) {
      require(type.rank() > 0 && type.shape[0] == std::ssize(rows), "the model gave ", type, " for ", rows.size(),
              " samples. If its first axis does not count samples, give the predictor the option whole");
    }
    if (samples > *data_->batch) same.before(ran.program);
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
  detail::Programs::Entry* found = data_->programs.find_kept(inputs, &Input::type);
  if (found == nullptr) {
    turn.change_to(Presence::busy);
    found = &data_->programs.find(inputs, line, &Input::type);
    turn.change_to(Presence::reading);
  }
  detail::Programs::Entry& entry = *found;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [type, data, size] = inputs[i];
    if (size != entry.input_sizes[i]) fail("the input is ", type, ", and cannot be set to ", Type{type.dtype, {size}});
  }
  if (outputs.size() > entry.outputs.size())
    fail("there is room for ", outputs.size(), " outputs, but the model gives ", entry.outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Type& type = entry.output_types[i];
    if (outputs[i].size != entry.output_sizes[i] || outputs[i].dtype != type.dtype)
      fail("the model gives ", type, ", but the output has room for ", outputs[i].size, " of ", outputs[i].dtype);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) detail::set_unchecked(entry.program, i, inputs[i].data);
  data_->programs.fprop(entry);
  for (std::size_t i = 0; i < outputs.size(); ++i) detail::get_unchecked(entry.program, i, outputs[i].data);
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
