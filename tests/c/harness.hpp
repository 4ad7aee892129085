// Compiles an exported file with a driver, and calls its functions one after another on one memory.
#pragma once

#include <cotan/io/c.hpp>

#include "support.hpp"

/// A program, with what it takes and gives.
struct Exported {
  explicit Exported(const Vars& results, const CompileOptions& options = {})
      : Exported(results, compile(results, options)) {}
  Exported(Vars results, Program compiled);

  Vars inputs, outputs;
  Program program;
};

struct CCall {
  std::size_t function;
  std::vector<Tensor> inputs;
  /// For model_stream: its count of steps, the outputs' types, and whether the first output is the first input's
  /// memory.
  int steps = 0;
  Types outputs{};
  bool in_place = false;
};

/// The numbers of an exported stream's functions.
enum StreamFunction : std::uint8_t { model_run, model_stream, model_reset };

/// After a failed call the outputs are zeros, as they were before it.
struct CResult {
  int status;
  std::vector<Tensor> outputs;
};

/// Names from the table of compilers in harness.cpp.
using CCompilers = std::vector<std::string>;

/// Those of `wanted` that are installed, or else the one that COTAN_C_COMPILER names.
CCompilers c_compilers(CCompilers wanted = {"native", "sanitized", "clang"});

/// A folder with model.c, whose functions are model_f0, model_f1 and so on.
class CFiles {
 public:
  explicit CFiles(const std::vector<Exported>& functions);
  /// Or else just model_run.
  CFiles(const Program& program, const Types& inputs, const Types& outputs);
  CFiles(const Layer& model, const Types& inputs, const Types& outputs, const COptions& options = {});

  std::vector<CResult> run(const std::vector<CCall>& calls, const std::string& compiler = "sanitized",
                           const std::string& flags = "") const;
  std::string text(const std::string& file = "model.c") const;
  /// The value of one of the header's macros.
  Index number(const std::string& macro) const;

 private:
  struct Signature {
    std::string name;
    Types inputs, outputs;
  };

  std::string driver() const;

  ScratchFolder folder_;
  std::vector<Signature> signatures_;
};

/// Where the library throws, the status is 2 for what is not finite, and else 1.
std::vector<CResult> run_in_library(std::vector<Exported>& functions, const std::vector<CCall>& calls);

/// Floats within a tolerance relative to their tensor's largest, and all else exactly.
Outcome agree(const CResult& found, const CResult& expected, double tolerance);

/// Exports the functions, and checks each call under each compiler against the library, whose results it returns.
std::vector<CResult> check_against_library(std::vector<Exported>& functions, const std::vector<CCall>& calls,
                                           double tolerance, const CCompilers& compilers = c_compilers({"sanitized"}),
                                           const std::string& flags = "");
