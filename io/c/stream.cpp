#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/stream_slots.hpp>
#include <cotan/io/c/ops.hpp>
#include <cotan/io/c/stream.hpp>
#include <cotan/io/detail/list.hpp>
#include <numeric>

namespace cotan::c {
namespace {

using Steps = detail_::StreamLayout::Steps;

Function function_of(const Layer& model, Line line) {
  return [=](const Vars& inputs) { return model.call({inputs, line}); };
}

/// Or 0 if it has no such axis.
Index size_along(const Type& type, Index axis) {
  return -type.rank() <= axis && axis < type.rank() ? type.shape[axis] : 0;
}

StreamArray array_of(Argument argument, const Type& type, const Steps& steps, Index stride) {
  const detail_::AxisPlace place = steps.place;
  if (!place.has_axis()) return {argument, false, steps.is_lengths, 1, type.size()};
  std::vector<std::string> sizes;
  for (const Index size : type.shape) sizes.push_back(message(size));
  const Index common = std::gcd(place.outer * steps.unit, stride);
  const Index times = place.outer * steps.unit / common;
  sizes[place.axis] =
      (times > 1 ? message(times, " * steps") : "steps") + (stride > common ? message(" / ", stride / common) : "");
  argument.description = message(type.dtype, "[", detail_::join_list(sizes, ","), "]");
  const Index inner = element_count(type.shape.slice(place.axis + 1, type.rank()));
  return {argument, true, false, place.repeats(type), steps.unit * inner};
}

/// Whether a piece's output, written to the input's memory, leaves alone what later pieces read.
bool may_share(const StreamArray& input, const StreamArray& output) {
  if (!output.has_steps || input.rows * input.width == 0 || output.rows * output.width == 0) return true;
  const Index read = input.width * size_of(input.dtype);
  const Index written = output.width * size_of(output.dtype);
  return input.has_steps && (written == read || (written < read && output.rows == 1));
}

/// Where one of a row's units is in the piece, and in the caller's array.
std::string in_piece(const StreamArray& array, const char* unit) {
  return message(array.of_piece(), " + (row * size + ", unit, ") * ", array.width);
}
std::string in_whole(const StreamArray& array, const char* unit) {
  return message(array.name, " + (row * units + ", unit, ") * ", array.width);
}

std::string copy_units(const StreamArray& array, const std::string& to, const std::string& from, const char* count) {
  return message("memcpy(", to, ", ", from, ", ", count, " * sizeof *", array.name, " * ", array.width, ");");
}

/// The piece is filled up with copies of its last real unit, which are valid data.
void stage(const StreamArray& input, Index stride, Code& code) {
  if (input.is_lengths) {
    code.open_loop("i", input.width);
    code.line("const int64_t rest = ", input.name, "[i] - (int64_t)done * ", stride, ", most = real * ", stride, ";");
    code.line(input.of_piece(), "[i] = rest < 0 ? 0 : rest < most ? rest : most;");
    code.close();
  } else {
    code.open("for (size_t row = 0; row < ", input.rows, "; ++row)");
    code.line(copy_units(input, in_piece(input, "0"), in_whole(input, "done"), "count"));
    code.line("for (size_t i = count; i < size; ++i) ",
              copy_units(input, in_piece(input, "i"), in_whole(input, "done + count - 1"), "1"));
    code.close();
  }
}

}  // namespace

StreamedModel::StreamedModel(Layer model, const Types& block, const COptions& options, Line line)
    : model_(std::move(model)), line_(line), state_(options.longest_stream, options.stream_axis) {
  find_layout(block);
  if (layout_.trial > 0) {
    const std::size_t first = layout_.first();
    const Steps& steps = layout_.inputs[first];
    const Index given = block[first].shape[steps.place.axis];
    require(given != 0, "export_c: a stream's block needs a step, but it is ", block[first]);
    require(given < 0 || given % steps.unit == 0,
            "export_c: a stream's block must be a multiple of the model's stride ", steps.unit, ", but it is ",
            block[first]);
    given_units_ = given < 0 ? 1 : given / steps.unit;
    stride_ = steps.unit;
  }
  is_fixed_ = layout_.trial == 0 || (!layout_.takes_count && !works_at_other_sizes());
  describe_arrays(options.stream_axis);
}

// The model shows its stride only in a block that is a multiple of it.
void StreamedModel::find_layout(const Types& block) {
  constexpr std::array<Index, 3> open_sizes{1, 960, Index{960} * 64};
  std::exception_ptr refusal;
  for (const Index size : open_sizes) {
    block_ = block;
    for (Type& type : block_) std::ranges::replace(type.shape, -1, size);
    try {
      const Graph graph = new_graph();
      const Graph::Scope scope(graph, {line_});
      layout_ = detail_::stream_layout(function_of(model_, line_), detail_::add_inputs(graph, block_, line_));
      return;
    } catch (const Error&) {
      if (block_ == block) throw;
      if (size != open_sizes.back()) refusal = std::current_exception();  // which names a size that is easier to read
    }
  }
  std::rethrow_exception(refusal);
}

Vars StreamedModel::trace(Index units, bool counted) const {
  const Graph graph = new_graph();
  const Graph::Scope scope(graph, {line_});
  Types types = block_;
  for (std::size_t i = 0; i < types.size(); ++i) types[i] = layout_.inputs[i].resized(types[i], units);
  const Vars block = detail_::add_inputs(graph, types, line_);
  return detail_::next_block(function_of(model_, line_), block, layout_,
                             counted ? graph.input("", {}, DType::i64, line_) : Var());
}

Program StreamedModel::compile_block(Index units, bool counted) const {
  return compile({trace(units * merged_, counted), line_}, {.device = {.threads = 1}});
}

// A layer with state of its own may be written for one size, or keep state whose shape follows the block's.
bool StreamedModel::works_at_other_sizes() const {
  trace(given_units_, false);
  const auto& slots = detail_::slots_of(state_).all;
  const std::size_t count = slots.size();
  try {
    for (Index units = 1; units <= most_units(); units *= growth) trace(units, false);
  } catch (const Error&) {
    return false;
  }
  return slots.size() == count;
}

void StreamedModel::describe_arrays(std::optional<Index> axis) {
  const Types results = types_of(trace(given_units_, false));
  if (is_fixed_) merged_ = std::exchange(given_units_, 1);
  stride_ *= merged_;
  if (layout_.trial == 0) {
    if (!axis && block_[0].rank() > 2) axis = 1;
    stride_ = axis ? size_along(block_[0], *axis) : 1;
    require(stride_ == 1 || (stride_ > 1 && block_[0].rank() > 2), "export_c: axis ", axis.value_or(0), " of ",
            block_[0], " does not count steps, since the model takes no other size there");
  }
  const auto describe = [&](bool is_input, std::size_t number, Type type, Steps steps) {
    const Argument argument{message(is_input ? "input" : "output", number), is_input, type.dtype, message(type)};
    steps.unit *= merged_;
    // A model that takes no other length does not show which of its arrays have the steps, so their sizes must.
    if (layout_.trial == 0 && axis && size_along(type, *axis) == stride_) {
      steps = {{static_cast<int>(*axis < 0 ? *axis + type.rank() : *axis)}, stride_};
    } else if (layout_.trial == 0 && (!axis || !is_input)) {
      type.shape = prepended(1, type.shape);
      steps = {{0}, 1};
    }
    return array_of(argument, type, steps, stride_);
  };
  for (std::size_t i = 0; i < block_.size(); ++i) inputs.push_back(describe(true, i, block_[i], layout_.inputs[i]));
  for (std::size_t i = 0; i < results.size(); ++i)
    outputs.push_back(describe(false, i, results[i], layout_.outputs[i]));
}

bool StreamedModel::is_state(const Parameter& parameter) const {
  return std::ranges::any_of(detail_::slots_of(state_).all, [&](const auto& slot) { return slot.second == parameter; });
}

std::vector<std::pair<std::string, Type>> StreamedModel::staging(Index units) const {
  std::vector<std::pair<std::string, Type>> members;
  for (const auto* arrays : {&inputs, &outputs}) {
    for (const StreamArray& array : *arrays) {
      const Index size = array.rows * array.width * (array.has_steps ? units : 1);
      if (array.is_staged()) members.emplace_back(array.member(), Type{array.dtype, {size}});
    }
  }
  return members;
}

std::string StreamedModel::contract(const std::string& prefix) const {
  std::string text = "/* Goes on with the sequence for any count of steps";
  text += stride_ > 1 ? message(" that is a multiple of ", stride_, ".\n") : ".\n";
  text += " * Each array is dense and row-major. An output may be an input's own memory";
  for (const StreamArray& input : inputs) {
    for (const StreamArray& output : outputs) {
      if (!may_share(input, output)) text += message(",\n * but not ", output.name, " that of ", input.name);
    }
  }
  return text + message(".\n * A call that breaks these rules returns ", prefix,
                        "_BAD_CALL and does nothing.\n * One that returns ", prefix,
                        "_BAD_DATA has taken the steps before the first bad one\n * and written their outputs, and "
                        "has changed nothing else.\n");
}

void StreamedModel::print_checks(Code& code) const {
  code.line("if (steps < 0", stride_ > 1 ? message(" || steps % ", stride_, " != 0") : "", ") return ", int{bad_call},
            ";");
  for (const StreamArray& input : inputs) {
    for (const StreamArray& output : outputs) {
      if (!may_share(input, output))
        code.line("if (steps > 0 && (const void*)", input.name, " == ", output.name, ") return ", int{bad_call}, ";");
    }
  }
  for (const StreamArray& input : inputs) {
    if (!input.is_lengths) continue;
    code.open_loop("i", input.width);
    code.line("if (", input.name, "[i] < 0 || ", input.name, "[i] > steps) return ", int{bad_data}, ";");
    code.close();
  }
}

void StreamedModel::print_piece(const std::vector<std::string>& pieces, Code& code) const {
  std::string before = "(memory";
  std::string after;
  for (const StreamArray& input : inputs) {
    if (input.is_staged()) stage(input, stride_, code);
    before += ", " + input.of_piece();
  }
  for (const StreamArray& output : outputs) after += ", " + output.of_piece();
  Index units = 1;
  for (const std::string& piece : pieces) {
    code.line("if (size == ", units, ") status = ", piece, before, is_counted(units) ? ", &real" : "", after, ");");
    units *= growth;
  }
}

// A piece costs the same however few of its units are real, so it is chosen only if three quarters are. One that fails
// has changed nothing, and smaller ones then go up to the first bad step.
std::string StreamedModel::body(const std::vector<std::string>& pieces) const {
  Index largest = 1;
  for (std::size_t i = 1; i < pieces.size(); ++i) largest *= growth;
  std::string arguments;
  for (const auto* arrays : {&inputs, &outputs}) {
    for (const StreamArray& array : *arrays) arguments += ", " + array.name;
  }
  Code piece;
  print_piece(pieces, piece);

  Code code;
  print_checks(code);
  code.line("if (steps == ", stride_, ") return ", pieces[0], "(memory", arguments, ");");
  code.line("const size_t units = (size_t)steps / ", stride_, ";");
  code.line("size_t done = 0, largest = ", largest, ";");
  code.line("int status = 0;");
  code.open("while (done < units && largest > 0)");
  code.line("size_t size = largest;");
  code.line("while (units - done < size", layout_.takes_count ? " - size / 4" : "", ") size /= ", growth, ";");
  code.line("const size_t count = units - done < size ? units - done : size;");
  if (mentions(piece.text(), "real")) code.line("const int64_t real = (int64_t)count;");
  print_piece(pieces, code);
  code.open("if (status != 0)");
  code.line("largest = size / ", growth, ";");
  code.line("continue;");
  code.close();
  for (const StreamArray& output : outputs) {
    if (output.is_staged() && output.has_steps) {
      code.line("for (size_t row = 0; row < ", output.rows, "; ++row) ",
                copy_units(output, in_whole(output, "done"), in_piece(output, "0"), "count"));
    }
  }
  code.line("done += count;");
  code.close();
  for (const StreamArray& output : outputs) {
    if (output.is_staged() && !output.has_steps) {
      code.line("if (done > 0) memcpy(", output.name, ", ", output.of_piece(), ", ", output.width, " * sizeof *",
                output.name, ");");
    }
  }
  code.line("return status;");
  return code.text();
}

}  // namespace cotan::c
