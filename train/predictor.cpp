#include <atomic>
#include <cotan/engine/run/executable.hpp>
#include <cotan/train/dataset.hpp>
#include <cotan/train/detail/programs.hpp>
#include <cotan/train/predictor.hpp>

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

}  // namespace

struct Predictor::Data {
  Data(Index most, detail::Programs empty) : batch(most), programs(std::move(empty)) {}

  template <class T>
  void run(const Shape& shape, std::span<const T> input, std::span<T> output, Line line) {
    const SoleUser user(busy);
    const Type type{dtype_of<T>(), shape};
    detail::Programs::Entry& entry = programs.find(std::span(&type, 1), line);
    if (std::ssize(output) != entry.output_size || entry.output_dtype != type.dtype)
      fail("the model gives ", entry.outputs[0].type(), ", but the output has room for ", output.size(), " of ",
           type.dtype);
    if (std::ssize(input) != type.size())
      fail("the input is ", type, ", and cannot be set to ", Type{type.dtype, {std::ssize(input)}});
    detail::run_unchecked(entry.program, input.data(), output.data());
  }

  Index batch;
  detail::Programs programs;
  std::atomic<bool> busy = false;
};

Predictor::Predictor(Layer model, const PredictorOptions& options) {
  detail::validate(options.device);
  require(options.batch > 0, "the batch size must be at least 1, not ", options.batch);
  const auto build = [model = std::move(model)](const Vars& inputs) { return model.call(inputs); };
  const auto finish = [options, arena = std::make_shared<detail::Arena>()](const Vars& outputs) {
    return compile(outputs, {.device = options.device, .max_arena_bytes = options.max_arena_bytes, .arena = arena});
  };
  data_ = std::make_unique<Data>(
      options.batch, detail::Programs(Phase::inference, {.seed = options.seed}, build, finish, options.kept_programs));
}

Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

std::vector<Tensor> Predictor::call(std::span<const Tensor> inputs, Line line) {
  const SoleUser user(data_->busy);
  const Index samples = detail::count_samples(inputs);
  std::vector<Tensor> all;
  for (const std::vector<Index>& rows :
       samples > 0 ? make_batches(samples, data_->batch, {.join_single = false}) : std::vector<std::vector<Index>>(1)) {
    std::vector<Tensor> batch;
    for (const Tensor& input : inputs) batch.push_back(select_rows(input, rows));
    const detail::Programs::Entry& ran = data_->programs.run(batch, line);
    for (std::size_t i = 0; i < ran.outputs.size(); ++i) {
      const Tensor part = ran.program.value(ran.outputs[i]);
      Type whole = part.type();
      require(whole.rank() > 0 && whole.shape[0] == std::ssize(rows), "the model gave ", whole, " for ", rows.size(),
              " samples");
      whole.shape[0] = samples;
      if (all.size() == i) all.emplace_back(whole);
      require(all[i].type() == whole, "the shape of the model's output depends on the batch size");
      if (!rows.empty())
        std::copy_n(part.data(), part.type().bytes(), all[i].data() + rows[0] * (whole.bytes() / samples));
    }
  }
  return all;
}

void Predictor::run(const Shape& shape, std::span<const float> input, std::span<float> output, Line line) {
  data_->run(shape, input, output, line);
}

void Predictor::run(const Shape& shape, std::span<const double> input, std::span<double> output, Line line) {
  data_->run(shape, input, output, line);
}

}  // namespace cotan
