#include "harness.hpp"

#include <cotan/engine/detail/primitives.hpp>
#include <cotan/io/c/text.hpp>
#include <cotan/io/detail/encoding.hpp>
#include <fstream>
#include <map>

namespace {

/// The start of a command that builds the file `run`, and a command that runs it.
struct Commands {
  std::string compile, run = "./run";
};

// Most of the tests' time goes into compiling, so only three of these optimize. The file picks its width of vectors
// from the compiler's macros unless it is given one, and any width works on any processor.
const std::map<std::string, Commands> installed_compilers{
    {"native", {TEST_GCC " -std=c99 -O3 -march=native"}},
    {"sanitized", {TEST_GCC " -x c++ -std=c++11 -march=native -fsanitize=address,undefined -fno-sanitize-recover=all"}},
    {"width32", {TEST_GCC " -std=c99 -Os -march=native -DCOTAN_VECTOR_BYTES=32"}},
    {"plain", {TEST_GCC " -std=c99 -fsanitize=address -DCOTAN_VECTOR_BYTES=0"}},
#ifdef TEST_CLANG
    {"clang", {TEST_CLANG " -std=c99 -O2"}},
#endif
#ifdef TEST_CORTEX_M4
    {"cortex-m4", {TEST_CORTEX_M4 " -std=c99", TEST_CORTEX_M4_RUN}},
#endif
#ifdef TEST_NEON
    {"neon", {TEST_NEON " -std=c99", TEST_NEON_RUN}},
#endif
#ifdef TEST_WASM
    {"wasm", {TEST_WASM " -std=c99", TEST_WASM_RUN}},
#endif
};

}  // namespace

Exported::Exported(Vars results, Program compiled) : outputs(std::move(results)), program(std::move(compiled)) {
  const Graph& graph = outputs[0].graph();
  for (Id id = 0; id < graph.value_count(); ++id) {
    if (made_by<detail_::Input>(graph.var(id)) != nullptr) inputs.push_back(graph.var(id));
  }
}

CCompilers c_compilers(CCompilers wanted) {
  if (const char* chosen = std::getenv("COTAN_C_COMPILER")) return {chosen};
  std::erase_if(wanted, [](const std::string& name) { return !installed_compilers.contains(name); });
  return wanted;
}

CFiles::CFiles(const std::vector<Exported>& functions) {
  std::vector<CFunction> named;
  for (const Exported& function : functions) {
    named.push_back({message("f", named.size()), function.program});
    signatures_.push_back({named.back().name, types_of(function.inputs), types_of(function.outputs)});
  }
  export_c(named, folder_.path() / "model.c");
}

CFiles::CFiles(const Program& program, const Types& inputs, const Types& outputs)
    : signatures_{{"run", inputs, outputs}} {
  export_c(program, folder_.path() / "model.c");
}

CFiles::CFiles(const Layer& model, const Types& inputs, const Types& outputs, const COptions& options)
    : signatures_{{"run", inputs, outputs}} {
  GraphOptions context;
  if (options.stream) context.stream.emplace(options.longest_stream, options.stream_axis);
  model.call(detail_::add_inputs(Graph(Phase::inference, context), inputs, Line::current()));  // for its weights
  export_c(model, inputs, folder_.path() / "model.c", options);
  if (options.stream) signatures_.insert(signatures_.end(), {{"stream", inputs, outputs}, {"reset", {}, {}}});
}

std::string CFiles::text(const std::string& file) const {
  std::ifstream stream(folder_.path() / file);
  return {std::istreambuf_iterator(stream), {}};
}

Index CFiles::number(const std::string& macro) const {
  const std::string header = text("model.h");
  return std::stoll(header.substr(header.find(macro) + macro.size()));
}

// Each array is a block of its own, so that ASan sees a step past its end. It opens its files by name, since
// semihosting gives standard input and output to a console.
std::string CFiles::driver() const {
  std::string cases;
  for (std::size_t i = 0; i < signatures_.size(); ++i) {
    const auto& [name, inputs, outputs] = signatures_[i];
    std::string call = "model_" + name + "(memory";
    Index count = 0;
    for (const Types* list : {&inputs, &outputs}) {
      for (const Type& type : *list) call += message(", (", c::type_name(type.dtype), "*)arrays[", count++, "]");
    }
    call += name == "stream" ? ", (int)steps)" : ")";
    cases += message("    case ", i, ": ", name == "reset" ? "" : "status = ", call, "; break;\n");
  }
  return R"(#include <fenv.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
static FILE *given, *found;
static size_t number(void) {
  uint32_t value = 0;
  if (fread(&value, sizeof value, 1, given) != 1) exit(2);
  return value;
}
int main(void) {
#ifdef TRAPS
  int feenableexcept(int);
  feenableexcept(TRAPS);
#endif
  given = fopen("given", "rb");
  found = fopen("found", "wb");
  model_memory* memory = (model_memory*)malloc(model_memory_bytes());
  if (!given || !found || !memory) exit(2);
  if (sizeof *memory != MODEL_MEMORY_BYTES) exit(3);
  model_init(memory);
  for (size_t calls = number(); calls > 0; --calls) {
    const size_t function = number(), steps = number(), in_place = number(), inputs = number(), count = number();
    void* arrays[256] = {0};
    size_t sizes[256] = {0};
    int status = 0;
    for (size_t i = 0; i < count; ++i) sizes[i] = number();
    for (size_t i = 0; i < count; ++i) {
      const size_t bytes = in_place && i == 0 && sizes[inputs] > sizes[0] ? sizes[inputs] : sizes[i];
      arrays[i] = in_place && i == inputs ? arrays[0] : calloc(bytes + (bytes == 0), 1);
      if (!arrays[i] || (i < inputs && fread(arrays[i], 1, sizes[i], given) != sizes[i])) exit(2);
    }
    (void)steps;
    switch (function) {
)" + cases +
         R"(    }
    fputc(status, found);
    for (size_t i = inputs; i < count; ++i) fwrite(arrays[i], 1, sizes[i], found);
    for (size_t i = 0; i < count; ++i) if (!in_place || i != inputs) free(arrays[i]);
  }
  free(memory);
  return fclose(found);
}
)";
}

std::vector<CResult> CFiles::run(const std::vector<CCall>& calls, const std::string& compiler,
                                 const std::string& flags) const {
  require(installed_compilers.contains(compiler), "no compiler called ", compiler, " is installed");
  std::ofstream(folder_.path() / "driver.c") << driver();
  std::string given;
  const auto put = [&](std::uint32_t number) { given.append(reinterpret_cast<const char*>(&number), sizeof number); };
  const auto outputs_of = [&](const CCall& call) {
    return call.outputs.empty() ? signatures_.at(call.function).outputs : call.outputs;
  };
  put(calls.size());
  for (const CCall& call : calls) {
    require(call.inputs.size() == signatures_.at(call.function).inputs.size(),
            "the call has the wrong count of inputs");
    put(call.function);
    put(call.steps);
    put(call.in_place ? 1 : 0);
    put(call.inputs.size());
    put(call.inputs.size() + outputs_of(call).size());
    for (const Tensor& input : call.inputs) put(input.type().bytes());
    for (const Type& output : outputs_of(call)) put(output.bytes());
    for (const Tensor& input : call.inputs) given += detail_::bytes_of(input);
  }
  std::ofstream(folder_.path() / "given") << given;
  const Commands& commands = installed_compilers.at(compiler);
  const std::string command =
      message("cd ", folder_.path(), " && ", commands.compile, " -Wall -Wextra -Wpedantic -Wshadow -Werror ", flags,
              " model.c driver.c -lm -o run && ", commands.run, " </dev/null");
  require(std::system(command.c_str()) == 0, "this failed: ", command);  // NOLINT(cert-env33-c)

  std::ifstream found(folder_.path() / "found");
  std::vector<CResult> results;
  for (const CCall& call : calls) {
    CResult& result = results.emplace_back(CResult{found.get(), {}});
    for (const Type& type : outputs_of(call))
      found.read(reinterpret_cast<char*>(result.outputs.emplace_back(type).data()), type.bytes());
  }
  require(found.good(), "the driver wrote too little");
  return results;
}

std::vector<CResult> run_in_library(std::vector<Exported>& functions, const std::vector<CCall>& calls) {
  std::vector<CResult> results;
  for (const CCall& call : calls) {
    Exported& function = functions[call.function];
    CResult& result = results.emplace_back(CResult{0, {}});
    for (std::size_t i = 0; i < call.inputs.size(); ++i) function.program.set(function.inputs[i], call.inputs[i]);
    try {
      function.program.fprop();
    } catch (const Error& error) {
      result.status = std::string_view(error.what()).find("the step changed nothing") != std::string_view::npos ? 2 : 1;
    }
    for (const Var& output : function.outputs)
      result.outputs.push_back(result.status == 0 ? function.program.value(output) : Tensor(output.type()));
  }
  return results;
}

Outcome agree(const CResult& found, const CResult& expected, double tolerance) {
  if (found.status != expected.status) return {message("the status is ", found.status, ", not ", expected.status)};
  for (std::size_t i = 0; i < expected.outputs.size(); ++i) {
    const Tensor& exact = expected.outputs[i];
    if (!is_floating(exact.dtype()) && found.outputs[i] != exact)
      return {message("found ", found.outputs[i], ", not ", exact)};
    double scale = 1;
    for (const double value : exact.to_vector())
      scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
    if (const Outcome outcome = near(found.outputs[i], exact, tolerance * scale); !outcome)
      return {message("output ", i, ": ", outcome)};
  }
  return {};
}

std::vector<CResult> check_against_library(std::vector<Exported>& functions, const std::vector<CCall>& calls,
                                           double tolerance, const CCompilers& compilers, const std::string& flags) {
  const CFiles files(functions);
  std::vector<CResult> expected = run_in_library(functions, calls);
  for (const std::string& compiler : compilers) {
    const std::vector<CResult> found = files.run(calls, compiler, flags);
    for (std::size_t i = 0; i < calls.size(); ++i) {
      const Outcome outcome = agree(found[i], expected[i], tolerance);
      CHECK_MESSAGE(outcome, "call ", i, " under ", compiler, ": ", outcome);
    }
  }
  return expected;
}
