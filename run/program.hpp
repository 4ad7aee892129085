// `compile` turns a graph into a program: a flat list of prepared kernel calls on one arena, which allocates nothing
// when it runs. A program keeps its graph and its parameters alive. A call that throws has changed no parameter
// and no state. Each thread needs a program of its own, and calls of one that overlap are an error. Programs on several
// threads can share a model: each run sees the weights of one moment, and those that change it take turns.
// On the CPU, programs with equal devices keep one copy of its folded and packed weights.
//
// On a GPU, `fprop` and `bprop` return without waiting. Bad data is then an error of the next call that reads a result,
// or of a later `fprop`. From that step until the error, the program changes no parameter and no state.
#pragma once

#include <cotan/compiler/options.hpp>

namespace cotan {

class Program;

namespace detail_ {
struct Compilation;
struct StepUpdates;
struct PlainProgram;
/// `compile`, with updates that run in order before the graph's own.
Program compile_step(const Vars& outputs, const Compilation& how, const StepUpdates& updates);
/// For an exporter, which has none of the kernels of updates.
PlainProgram plain_form(const Program& program);
/// The parameters that it uses and does not change.
std::span<const Parameter> only_read(const Program& program);
/// About how much memory it takes for its graphs, its plan and its constants, and how much for the results of its
/// prologue that no other program shares.
Index description_bytes(const Program& program);
Index own_result_bytes(const Program& program);
/// Copy an input in and an output out, by their positions, for a caller who has checked the types.
void set_unchecked(Program& program, std::size_t input, const void* elements);
void get_unchecked(const Program& program, std::size_t output, void* elements);
/// For a caller who has just set all inputs, and found that the program is not stale. One who has given its arena a
/// flag must have a turn for reading.
void fprop_unchecked(Program& program);
/// Computes what depends on parameters alone, so that the first run takes no lock and no longer than others. It is for
/// the owner of the arena's flag, who has a turn for reading.
void warm_up(Program& program);
}  // namespace detail_

class Program {
 public:
  Program(Program&&) noexcept;
  Program& operator=(Program&&) noexcept;
  ~Program();

  /// Copies a value in. It stays until it is set again.
  void set(const Var& input, const Tensor& value) { set(input, value.type(), value.data()); }

  /// The same from a vector, an array or a span with as many elements as the input has, in row-major order.
  template <class Values, class T = std::iter_value_t<decltype(std::begin(std::declval<const Values&>()))>>
  void set(const Var& input, const Values& values) {
    const Shape shape = std::ssize(values) == input.size() ? input.shape() : Shape{std::ssize(values)};
    constexpr bool is_element = !std::is_integral_v<T> || std::is_same_v<T, std::int64_t> || std::is_same_v<T, bool>;
    if constexpr (is_element && std::contiguous_iterator<decltype(std::begin(values))>) {
      set(input, {dtype_of<T>(), shape}, std::to_address(std::begin(values)));
    } else {
      set(input, Tensor(shape, values));
    }
  }

  /// The same from a matrix such as Eigen's, in whichever order that is stored.
  template <class Matrix>
    requires(!Matrix::IsVectorAtCompileTime)
  void set(const Var& input, const Matrix& matrix) {
    const auto& values = matrix.eval();
    set(input, generate({dtype_of<typename Matrix::Scalar>(), {values.rows(), values.cols()}},
                        [&](Index i) { return values(i / values.cols(), i % values.cols()); }));
  }

  /// The same for an input of one element. The number gets its dtype.
  void set(const Var& input, double number);

  /// The gradient that `bprop` starts from at an output. It is all ones until it is set. A Var that is among the
  /// outputs twice has two, which two calls set.
  void set_output_gradient(const Var& output, const Tensor& gradient);

  /// Computes the outputs, and then commits state and advances the random draws, once.
  void fprop();

  /// Computes the gradients at the values that the last `fprop` saw. Each call needs an `fprop` of its own, with no
  /// input or parameter written in between.
  void bprop();

  /// Waits for a GPU to finish, as reading a result does.
  void wait() const;

  /// A copy of an output or an input.
  Tensor value(const Var& var) const;

  /// A copy of the gradient of one of `wrt`.
  Tensor gradient(const Var& var) const;
  Tensor gradient(const Parameter& parameter) const;

  /// The same without a copy, valid until the next `fprop`.
  template <class T>
  View<const T> borrow(const Var& var) const {
    return {find_value(var), var.type()};
  }
  template <class T>
  View<const T> borrow_gradient(const Var& var) const {
    return {find_gradient(var), var.type()};
  }
  template <class T>
  View<const T> borrow_gradient(const Parameter& parameter) const {
    return borrow_gradient<T>(var_of(parameter));
  }

  /// Whether a layer was frozen or switched after the graph was built. A stale program refuses to run.
  bool stale() const;

  /// The memory for inputs and intermediate values, and the most of it that is in use at one time.
  Index arena_bytes() const;
  Index live_bytes() const;

  /// The name of each step that runs, in order. A fused one has a name like "matmul+add+tanh".
  std::vector<std::string> ops() const;
  /// What will run, as text: a line for each step, with the types and the places of its operands and the user's line.
  std::string plan() const;
  /// The time that each op has taken so far. It needs `.debug = {.profile = true}`.
  Profile profile() const;

 private:
  friend Program detail_::compile_step(const Vars& outputs, const detail_::Compilation& how,
                                       const detail_::StepUpdates& updates);
  friend detail_::PlainProgram detail_::plain_form(const Program& program);
  friend std::span<const Parameter> detail_::only_read(const Program& program);
  friend Index detail_::description_bytes(const Program& program);
  friend Index detail_::own_result_bytes(const Program& program);
  friend void detail_::set_unchecked(Program& program, std::size_t input, const void* elements);
  friend void detail_::get_unchecked(const Program& program, std::size_t output, void* elements);
  friend void detail_::fprop_unchecked(Program& program);
  friend void detail_::warm_up(Program& program);
  struct Data;

  explicit Program(std::unique_ptr<Data> data);
  void set(const Var& input, const Type& type, const void* elements);
  const std::byte* find_value(const Var& var) const;
  const std::byte* find_gradient(const Var& var) const;
  Var var_of(const Parameter& parameter) const;

  std::unique_ptr<Data> data_;
};

Program compile(const Operands& outputs, const CompileOptions& options = {});

/// A program without outputs, whose `fprop` only commits the updates that the graph declares. It must have one.
Program compile(const Graph& graph, const CompileOptions& options = {}, Line line = Line::current());

/// Copies what `roots` need into a new graph, and returns their Vars there. On the way it applies the rules, also to
/// what they build, and lowers each op that has no kernel on the device. A new node keeps the line and the layer path
/// of the one that it replaces.
Vars rewrite(const Operands& roots, const RewriteOptions& options = {}, const Device& device = {});

/// Values for some inputs of a graph.
using Feed = std::vector<std::pair<Var, Tensor>>;

/// Compiles and runs in one line, for experiments and tests. It changes no state.
Tensor evaluate(const Operand& output, const Feed& feed = {});
std::vector<Tensor> evaluate_all(const Operands& outputs, const Feed& feed = {}, CompileOptions options = {});

}  // namespace cotan
