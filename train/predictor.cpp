#include <atomic>
#include <cotan/run/targets.hpp>
#include <cotan/train/dataset.hpp>
#include <cotan/train/detail/programs.hpp>
#include <cotan/train/predictor.hpp>
#include <numeric>

namespace cotan {
namespace {

/// Refuses a second thread, which would corrupt the programs. It never waits.
class SoleUser {
 public:
  explicit SoleUser(std::atomic<bool>& busy) : busy_(busy) {
    require(!busy_.exchange(true), "two threads are using one Predictor: give each its own, which may share the model");
  }
  SoleUser(const SoleUser&) = delete;
  SoleUser& operator=(const SoleUser&) = delete;
  ~SoleUser() { busy_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& busy_;
};

/// `Type::size` without the checks, which a graph has made.
Index count_of(const Type& type) {
  return std::accumulate(type.shape.begin(), type.shape.end(), Index{1}, std::multiplies());
}

}  // namespace

struct Predictor::Data {
  Data(std::optional<Index> most, std::optional<StreamState> state, detail::Programs empty)
      : batch(most), stream(std::move(state)), programs(std::move(empty)) {}

  std::optional<Index> batch;  // none, to take the inputs whole
  std::optional<StreamState> stream;
  detail::Programs programs;
  std::atomic<bool> busy = false;
};

Predictor::Predictor(Layer model, const PredictorOptions& options) {
  detail::validate(options.device);
  require(options.batch > 0, "the batch size must be at least 1, not ", options.batch);
  const auto build = [model = std::move(model)](const Vars& inputs) { return model.call(inputs); };
  const auto finish =
      [how = detail::sharing_an_arena({.device = options.device, .max_arena_bytes = options.max_arena_bytes})](
          const Vars& outputs) { return detail::compile_step(outputs, how, {}); };
  GraphOptions graphs{.seed = options.seed};
  if (options.stream) graphs.stream.emplace(options.longest_stream);
  const Index batch = options.stream ? std::numeric_limits<Index>::max() : options.batch;
  data_ = std::make_unique<Data>(options.whole ? std::nullopt : std::optional(batch), graphs.stream,
                                 detail::Programs(Phase::inference, graphs, build, finish, options.kept_programs));
}

Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

std::vector<Tensor> Predictor::call(std::span<const Tensor> inputs, Line line) {
  const SoleUser user(data_->busy);
  std::vector<Tensor> all;
  if (!data_->batch) {
    require(!inputs.empty(), "at least one input is needed");
    const detail::Programs::Entry& ran = data_->programs.run(inputs, line);
    for (const Var& output : ran.outputs) all.push_back(ran.program.value(output));
    return all;
  }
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
    data_->programs.fprop(ran);
    same.after();
    for (std::size_t i = 0; i < ran.outputs.size(); ++i) {
      const Tensor part = ran.program.value(ran.outputs[i]);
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
  const SoleUser user(data_->busy);
  require(!inputs.empty(), "at least one input is needed");
  detail::Programs::Entry& entry = data_->programs.find(inputs, line, &Input::type);
  for (const Input& input : inputs) {
    if (input.size != count_of(input.type))
      fail("the input is ", input.type, ", and cannot be set to ", Type{input.type.dtype, {input.size}});
  }
  if (outputs.size() > entry.outputs.size())
    fail("there is room for ", outputs.size(), " outputs, but the model gives ", entry.outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Type& type = entry.output_types[i];
    if (outputs[i].size != count_of(type) || outputs[i].dtype != type.dtype)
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
  const SoleUser user(data_->busy);
  require(data_->stream.has_value(), "only a predictor with the option stream has a state to reset");
  data_->stream->reset();
}

}  // namespace cotan
