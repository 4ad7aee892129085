#include <cotan/compiler/passes.hpp>
#include <cotan/run/executable.hpp>
#include <cotan/run/footprint.hpp>
#include <cotan/run/request.hpp>
#include <cotan/run/targets.hpp>
#include <unordered_map>

namespace cotan {
namespace detail_ {

/// Where each Var is in a list.
class Positions {
 public:
  explicit Positions(const Vars& vars) {
    for (Index i = 0; i < std::ssize(vars); ++i) positions_[vars[i].id()].push_back(i);
  }

  /// The first position, or -1 if it is not in the list.
  Index operator[](const Var& var) const {
    const auto found = positions_.find(var.id());
    return found == positions_.end() ? -1 : found->second[0];
  }

  const std::vector<Index>& all(const Var& var) const { return positions_.at(var.id()); }

 private:
  std::unordered_map<Id, std::vector<Index>> positions_;
};

}  // namespace detail_

namespace {

using detail_::Positions;
using detail_::Presence;
using detail_::Request;

Tensor copy_of(const std::byte* elements, const Type& type) {
  Tensor tensor(type);
  std::copy_n(elements, type.bytes(), tensor.data());
  return tensor;
}

}  // namespace

struct Program::Data {
  Data(const Request& request, const detail_::Compilation& how, const detail_::StepUpdates& updates)
      : graph(request.graph),
        source{request.with_plain(updates), how.rewrites, how.device.winograd},
        inputs(request.inputs),
        input_positions(inputs),
        output_positions(request.computation.outputs),
        wrt_positions(request.wrt),
        executable(detail_::plan_program(request.with_kernels(updates), how), how),
        presence(plan.parameters, plan.written, how.arena ? how.arena->flag : nullptr),
        is_set(inputs.size()),
        on_gpu(how.device.cuda) {}

  void throw_any_fault() {
    if (on_gpu) throw_fault_of_gpu();
  }

  [[gnu::noinline]] void throw_fault_of_gpu() {
    const std::optional<std::string> fault = executable.take_fault();
    if (!fault) return;
    forget_run();
    seen_version.reset();
    executable.forget_prologue();
    fail(*fault);
  }

  void forget_run() {
    has_outputs = has_gradients = false;
    bprop_obstacle = "the last fprop failed";
  }

  /// Another program that has used a shared arena has overwritten the inputs and the results.
  void take_arena() {
    if (executable.has_arena()) return;
    executable.take_arena();
    std::fill(is_set.begin(), is_set.end(), false);
    forget_run();
  }

  void write(Id buffer, const void* elements) {
    take_arena();
    executable.machine().write(executable.address(buffer), elements, plan.buffers[buffer].bytes);
  }

  const std::byte* read(Id buffer) {
    require(executable.has_arena(), "another program has used this one's memory since it ran");
    const std::byte* elements = executable.machine().read(executable.address(buffer), plan.buffers[buffer].bytes);
    throw_any_fault();
    return elements;
  }

  /// Within a turn for reading, with the inputs set.
  void forward() {
    throw_any_fault();
    forget_run();

    detail_::Claim claim(presence.written(), &presence);
    Presence::Summary parameters = presence.await_writers();
    if (on_gpu) {  // which replays the commit in one piece with the steps before it
      claim.exclude_readers();
      parameters = Presence::summary_of(plan.parameters);
    }
    if (std::exchange(seen_version, std::nullopt) != parameters.writes || parameters.any_lent()) executable.refresh();
    executable.forward(claim);

    seen_version = parameters.writes + plan.written;
    has_outputs = true;
    bprop_obstacle = nullptr;
  }

  void require_own(const Var& var) const {
    require(var.graph() == graph, "this Var is of another graph than the program");
  }

  Graph graph;
  detail_::PlainProgram source;
  Vars inputs;
  Positions input_positions, output_positions, wrt_positions;
  detail_::Executable executable;
  const detail_::Plan& plan = executable.plan();
  Presence presence;
  std::vector<bool> is_set;
  bool on_gpu;
  std::unordered_map<Id, std::size_t> partly_set;  // a repeated output, and how many of its gradients are new

  bool has_outputs = false;
  bool has_gradients = false;
  const char* bprop_obstacle = "fprop has not run";  // null when bprop may run
  std::optional<std::uint64_t> seen_version;         // the count of writes to the parameters when the last fprop ended
};

Program detail_::compile_step(const Vars& outputs, const Compilation& how, const StepUpdates& updates) {
  auto alone = lock(outputs[0].graph());
  const Request request(outputs, how);
  alone.unlock();
  auto data = std::make_unique<Program::Data>(request, how, updates);
  for (std::size_t i = 0; i < request.seeds.size(); ++i) {
    const Tensor seed = ones(outputs[i].shape(), outputs[i].dtype());
    data->write(data->plan.inputs[data->inputs.size() + i], seed.data());
  }
  return Program(std::move(data));
}

detail_::PlainProgram detail_::plain_form(const Program& program) {
  require(!program.stale(), "a layer was frozen or switched after this graph was built, so build and compile it again");
  return program.data_->source;
}

std::span<const Parameter> detail_::only_read(const Program& program) { return program.data_->presence.only_read(); }

Index detail_::description_bytes(const Program& program) {
  Footprint footprint;
  footprint.add(program.data_->graph);
  footprint.add(program.data_->plan);
  return footprint.bytes();
}

Index detail_::own_result_bytes(const Program& program) { return program.data_->executable.own_result_bytes(); }

void detail_::set_unchecked(Program& program, std::size_t input, const void* elements) {
  Program::Data& data = *program.data_;
  data.write(data.plan.inputs[input], elements);
  data.is_set[input] = true;
}

void detail_::fprop_unchecked(Program& program) {
  std::optional<Presence::Turn> turn;
  if (!program.data_->presence.shares_flag()) turn.emplace(program.data_->presence, Presence::reading);
  program.data_->forward();
}

void detail_::warm_up(Program& program) {
  Program::Data& data = *program.data_;
  data.take_arena();
  data.presence.await_writers();
  data.executable.refresh();
}

void detail_::get_unchecked(const Program& program, std::size_t output, void* elements) {
  Program::Data& data = *program.data_;
  const Id result = data.plan.outputs[output];
  std::copy_n(data.read(result), data.plan.buffers[result].bytes, static_cast<std::byte*>(elements));
}

Program compile(const Operands& outputs, const CompileOptions& options) {
  return detail_::compile_step(outputs, detail_::compilation_for(options), {});
}

Program compile(const Graph& graph, const CompileOptions& options, Line line) {
  const auto alone = detail_::lock(graph);
  graph.visit(line);
  graph.require(options.commit && !graph.updates().empty(),
                "the program would do nothing: it has no output, and no update of a parameter that is not frozen");
  return compile(graph.constant(Tensor()), options);
}

Program::Program(std::unique_ptr<Data> data) : data_(std::move(data)) {}
Program::Program(Program&&) noexcept = default;
Program& Program::operator=(Program&&) noexcept = default;
Program::~Program() = default;

void Program::set(const Var& input, const Type& type, const void* elements) {
  const Presence::Turn turn(data_->presence, Presence::busy);
  data_->require_own(input);
  const Index position = data_->input_positions[input];
  if (position < 0) fail(data_->graph.describe(input.node()), " is not an input of this program");
  if (type != input.type())
    fail(data_->graph.describe(input.node()), " is ", input.type(), ", and cannot be set to ", type);
  data_->write(data_->plan.inputs[position], elements);
  data_->is_set[position] = true;
  if (data_->bprop_obstacle == nullptr) data_->bprop_obstacle = "an input was set after fprop";
}

void Program::set(const Var& input, double number) {
  on_dtype(input.dtype(), [&]<class T>(T) {
    const T element = convert<T>(number);
    require(is_floating(input.dtype()) || convert<double>(element) == number, "the number ", number,
            " is not a value of ", input.dtype());
    set(input, std::span(&element, 1));
  });
}

void Program::set_output_gradient(const Var& output, const Tensor& gradient) {
  const Presence::Turn alone(data_->presence, Presence::busy);
  data_->require_own(output);
  require(!data_->plan.gradients.empty(), "set_output_gradient: the program was compiled without wrt");
  if (data_->output_positions[output] < 0)
    fail(data_->graph.describe(output.node()), " is not an output of this program");
  require(gradient.type() == output.type(), "the output is ", output.type(), ", but its gradient is ", gradient.type());
  // Only the sum of a repeated output's gradients matters, so they can go to its places in the order of the calls.
  const std::vector<Index>& places = data_->output_positions.all(output);
  const std::size_t turn = places.size() > 1 ? data_->partly_set[output.id()]++ : 0;
  if (turn + 1 == places.size()) data_->partly_set.erase(output.id());
  data_->write(data_->plan.inputs[data_->inputs.size() + places[turn]], gradient.data());
}

void Program::fprop() {
  Data& data = *data_;
  const Presence::Turn turn(data.presence, Presence::reading);
  require(!stale(), "fprop: a layer was frozen or switched after this graph was built, so build and compile it again");
  data.take_arena();
  for (std::size_t i = 0; i < data.inputs.size(); ++i) {
    if (data.plan.input_needed[i] && !data.is_set[i])
      fail(data.graph.describe(data.inputs[i].node()), " was never set");
  }
  data.forward();
}

void Program::bprop() {
  Data& data = *data_;
  const Presence::Turn turn(data.presence, Presence::reading);
  require(!data.plan.gradients.empty(), "bprop: the program was compiled without wrt");
  if (data.bprop_obstacle != nullptr) fail("bprop needs a fresh fprop, but ", data.bprop_obstacle);
  const Presence::Summary parameters = data.presence.await_writers();
  require(data.seen_version == parameters.writes && !(parameters.any_lent() && data.executable.is_outdated()),
          "bprop needs a fresh fprop, but a parameter was written after fprop");
  if (!data.partly_set.empty()) {
    fail(data.graph.describe(data.graph.var(data.partly_set.begin()->first).node()),
         " is among the outputs more than once, as when a reshape or a cast has nothing to change: call "
         "set_output_gradient once for each time, or list it once");
  }
  data.bprop_obstacle = "bprop has already run on the last one";
  data.executable.backward();
  data.has_gradients = true;
}

const std::byte* Program::find_value(const Var& var) const {
  data_->presence.require_at_rest();
  data_->require_own(var);
  if (const Index position = data_->output_positions[var]; position >= 0) {
    require(data_->has_outputs, "an output can be read only after fprop");
    return data_->read(data_->plan.outputs[position]);
  }
  const Index position = data_->input_positions[var];
  if (position < 0)
    fail(data_->graph.describe(var.node()), " cannot be read: list it among the outputs when compiling");
  if (!data_->is_set[position]) fail(data_->graph.describe(var.node()), " was never set");
  return data_->read(data_->plan.inputs[position]);
}

const std::byte* Program::find_gradient(const Var& var) const {
  data_->presence.require_at_rest();
  data_->require_own(var);
  const Index position = data_->wrt_positions[var];
  if (position < 0) fail(data_->graph.describe(var.node()), " has no gradient: list it in wrt when compiling");
  require(data_->has_gradients, "a gradient can be read only after bprop, and before the next fprop");
  return data_->read(data_->plan.gradients[position]);
}

Var Program::var_of(const Parameter& parameter) const {
  const std::optional<Var> var = data_->graph.find(parameter);
  if (!var) fail("parameter '", parameter.name(), "' is not part of this program");
  return *var;
}

Tensor Program::value(const Var& var) const {
  const Presence::Turn turn(data_->presence, Presence::copying);
  return copy_of(find_value(var), var.type());
}

Tensor Program::gradient(const Var& var) const {
  const Presence::Turn turn(data_->presence, Presence::copying);
  return copy_of(find_gradient(var), var.type());
}

Tensor Program::gradient(const Parameter& parameter) const { return gradient(var_of(parameter)); }

void Program::wait() const {
  data_->executable.machine().wait();
  data_->throw_any_fault();
}

bool Program::stale() const { return data_->graph.stale(); }
Index Program::live_bytes() const { return data_->plan.live_bytes; }
Index Program::arena_bytes() const { return data_->plan.arena_bytes + data_->plan.kept_bytes; }
std::string Program::plan() const { return message(data_->plan); }

std::vector<std::string> Program::ops() const {
  std::vector<std::string> names;
  for (const detail_::Stage stage : detail_::all_stages) {
    for (const detail_::Plan::Step& step : data_->plan.steps(stage)) {
      if (step.node != nullptr && !step.is_view) names.push_back(step.node->op->name());
    }
  }
  return names;
}

Profile Program::profile() const {
  require(!data_->executable.times.empty(), "profile: the program was compiled without .debug = {.profile = true}");
  Profile profile;
  std::ranges::copy_if(data_->executable.times, std::back_inserter(profile),
                       [](const OpTime& row) { return row.calls > 0; });
  std::ranges::stable_sort(profile, std::greater(), &OpTime::seconds);
  return profile;
}

Vars rewrite(const Operands& roots, const RewriteOptions& options, const Device& device) {
  detail_::validate(options);
  return detail_::apply_rules(roots, detail_::compilation_for({.device = device, .rewrites = options}));
}

std::vector<Tensor> evaluate_all(const Operands& outputs, const Feed& feed, CompileOptions options) {
  options.commit = false;
  Program program = compile(outputs, options);
  for (const auto& [input, value] : feed) program.set(input, value);
  program.fprop();
  std::vector<Tensor> values;
  for (const Var& output : outputs) values.push_back(program.value(output));
  return values;
}

Tensor evaluate(const Operand& output, const Feed& feed) { return std::move(evaluate_all(output, feed)[0]); }

}  // namespace cotan
