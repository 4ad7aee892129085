// Any program as one C file with no heap and a stated size. It is an optional part: link cotan::c. docs/c.md takes a
// trained model to a C program.
//
// Each function writes `path`, which ends in .c, and a header beside it. Whatever cannot be exported is listed in one
// error. Parameters that no exported program writes become constants, with the values that they have now. The others
// start from those values, and live in the memory that the C program owns.
#pragma once

#include <cotan/layers/layer.hpp>
#include <cotan/run/program.hpp>
#include <filesystem>

namespace cotan {

struct COptions {
  /// What the C names start with, as in model_memory, model_init and model_run. It is the file's stem otherwise.
  std::string name{};
  /// For the header's comments.
  std::vector<std::string> input_names{}, output_names{};
  /// For a layer, as for a Predictor: each call is the next block of a stream. Beside model_run for the given block,
  /// the files then have model_stream for any count of steps, and model_reset.
  bool stream = false;
  Index longest_stream = 1024;
  std::optional<Index> stream_axis{};
  /// How much working memory model_stream may use to take up to 64 steps at a time, if model_run needs less.
  Index stream_work_bytes = 256 << 10;
  /// Whether 3x3 convolutions may use Winograd's method, which is faster but nearly triples their weights. A program's
  /// Device can forbid it too.
  bool winograd = true;
};

/// A model's inference, for inputs of just these types. The model must have its weights. A stream's block may
/// have -1 steps, which stands for the fewest that the model takes.
void export_c(const Layer& model, const Types& inputs, const std::filesystem::path& path, const COptions& options = {},
              Line line = Line::current());

/// What `fprop` does, an optimizer's step included. It takes all inputs of the graph, in the order of their creation.
/// A program with `wrt` also takes the gradient of each output, and gives the gradients after the outputs.
void export_c(const Program& program, const std::filesystem::path& path, const COptions& options = {});

struct CFunction {
  /// In the place of "run".
  std::string name;
  std::reference_wrapper<const Program> program;
};

/// Several programs on one memory, such as one that predicts and one that learns.
void export_c(const std::vector<CFunction>& functions, const std::filesystem::path& path, const COptions& options = {});

}  // namespace cotan
