// What a C program sees: the memory, the functions, and the two files.
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/io/c.hpp>
#include <cotan/io/c/source.hpp>
#include <cotan/io/c/stream.hpp>
#include <cotan/io/detail/file.hpp>
#include <cotan/io/detail/list.hpp>
#include <cotan/run/targets.hpp>

namespace cotan {
namespace c {
namespace {

std::string capitals(std::string name) {
  for (char& letter : name) letter = 'a' <= letter && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
  return name;
}

std::string without_comments(const std::string& body) {
  std::istringstream lines(body);
  std::string rest;
  for (std::string line; std::getline(lines, line);) rest += line.substr(0, line.find("/*")) + '\n';
  return rest;
}

/// An arena has room to start at a cache line, wherever the memory is.
std::string start_of_arena(DType dtype) {
  const std::string member = "memory->" + arena_name(dtype);
  return message("  ", type_name(dtype), "* const ", arena_name(dtype), " = ", member, " + (0 - (uintptr_t)", member,
                 ") % ", detail_::cache_line, " / ", size_of(dtype), ";\n");
}

/// Only an optimizer's settings keep their names, so that no other name is ever code.
std::vector<std::string> member_names(const Parameters& state) {
  std::map<std::string, int> seen{{"rate", 0}, {"clip_value", 0}, {"clip_norm", 0}};
  std::vector<std::string> names;
  for (const Parameter& parameter : state) {
    const auto known = parameter.role() == Role::setting ? seen.find(parameter.name()) : seen.end();
    const int number = known != seen.end() ? ++known->second : 0;
    names.push_back(number == 0 ? message("state", names.size()) : known->first + (number > 1 ? message(number) : ""));
  }
  return names;
}

std::vector<std::string> labels_of(const Vars& inputs) {
  std::vector<std::string> labels;
  for (const Var& input : inputs) {
    const auto* named = made_by<detail_::Input>(input);
    labels.push_back(named != nullptr ? named->label : input.node().op->name());
  }
  return labels;
}

std::vector<Argument> arguments_of(const detail_::Computation& computation) {
  std::vector<Argument> all;
  for (const Var& input : computation.inputs)
    all.push_back({message("input", all.size()), true, input.dtype(), message(input.type())});
  for (const Vars* results : {&computation.outputs, &computation.gradients}) {
    for (const Var& result : *results) {
      all.push_back(
          {message("output", all.size() - computation.inputs.size()), false, result.dtype(), message(result.type())});
    }
  }
  return all;
}

Index bytes_of(const std::map<DType, Index>& arenas) {
  Index bytes = 0;
  for (const auto& [dtype, size] : arenas) bytes += size * size_of(dtype);
  return bytes;
}

class Files {
 public:
  /// With a `stream`, the only function is that of its given block.
  Files(const std::vector<CFunction>& functions, const COptions& options, const StreamedModel* stream)
      : options_(options), name_(options.name), streams_(stream != nullptr) {
    std::vector<detail_::PlainProgram> programs;
    programs.reserve(functions.size());
    for (const CFunction& function : functions) programs.push_back(form_of(function.program));
    state_ = state_of(programs);
    members_ = member_names(state_);
    add_init();
    for (std::size_t i = 0; i < functions.size(); ++i) add_function(functions[i].name, programs[i]);
    if (stream != nullptr) add_stream(*stream);
  }

  std::string header() const {
    const std::string macro = capitals(name_);
    const auto [members, bytes] = memory();
    return message(
        "/* Written by cotan's export_c. */\n#ifndef COTAN_", macro, "_H\n#define COTAN_", macro, "_H\n\n",
        "#include <stddef.h>\n#include <stdint.h>\n\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n", "#define ", macro,
        "_MEMORY_BYTES ", bytes, " /* sizeof(", name_, "_memory) */\n", "#define ", macro, "_CONSTANT_BYTES ",
        source_.constant_bytes(), " /* fixed weights, and first values */\n\n",
        "/* A call that does not return 0 has changed no state and no output",
        streams_ ? message(", unless it is of ", name_, "_stream") : "", ". */\n", "#define ", macro, "_BAD_DATA ",
        int{bad_data}, " /* such as a label or an index that is out of range */\n", "#define ", macro, "_NOT_FINITE ",
        int{not_finite}, " /* a training step's loss or gradient */\n",
        streams_ ? message("#define ", macro, "_BAD_CALL ", int{bad_call}, " /* see ", name_, "_stream */\n\n") : "\n",
        "/* All state and working memory of one instance. It holds no pointer, so it can be copied and saved. */\n",
        "typedef struct ", name_, "_memory {\n", members, "} ", name_, "_memory;\n\n",
        "/* Its size, for other languages. */\nsize_t ", name_, "_memory_bytes(void);\n\n",
        "/* Call this first, and to start again. */\nvoid ", name_, "_init(", name_, "_memory* memory);\n\n",
        declarations_, "#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
  }

  /// It repeats the header, and so stands alone, whatever the files are called.
  std::string source() const {
    const std::string size = message("size_t ", name_, "_memory_bytes(void) { return sizeof(", name_, "_memory); }\n");
    return header() + preamble + replaced(source_.definitions() + size + functions_, '$', "cotan_" + name_ + "_");
  }

 private:
  detail_::PlainProgram form_of(const Program& program) const {
    detail_::PlainProgram plain = detail_::plain_form(program);
    plain.winograd = plain.winograd && options_.winograd;
    return plain;
  }

  /// The struct's members and its size. The widest come first and the last fills up, so no compiler pads it.
  std::pair<std::string, Index> memory() const {
    std::multimap<Index, std::string, std::greater<>> lines;
    Index bytes = 0;
    const auto add = [&](const Type& type, const std::string& name, const std::string& comment) {
      if (type.size() == 0) return;
      lines.emplace(size_of(type.dtype),
                    message("  ", type_name(type.dtype), " ", name, "[", type.size(), "];", comment, "\n"));
      bytes += type.bytes();
    };
    for (const auto& [dtype, size] : arenas_)
      add({dtype, {size + detail_::cache_line / size_of(dtype)}}, arena_name(dtype), "");
    for (std::size_t i = 0; i < state_.size(); ++i) {
      const Type& type = state_[i].value().type();
      add(type, members_[i], message(" /* ", type, " ", comment_text(state_[i].name()), " */"));
    }
    for (const auto& [name, type] : staging_) add(type, name, "");
    add({DType::boolean, {detail_::round_up(std::max<Index>(bytes, 1), 8) - bytes}}, "unused", "");
    std::string text;
    for (const auto& line : lines) text += line.second;
    return {text, bytes};
  }

  void add_init() {
    Code code;
    code.line("memset(memory, 0, sizeof *memory);");
    for (std::size_t i = 0; i < state_.size(); ++i) {
      const Tensor& value = state_[i].value();
      if (value != Tensor(value.type()))
        code.line("memcpy(memory->", members_[i], ", ", source_.constant(value), ", sizeof memory->", members_[i],
                  ");");
    }
    functions_ += message("\nvoid ", name_, "_init(", name_, "_memory* memory) {\n", code.text(), "}\n");
  }

  /// Returns the function's signature.
  std::string define(const std::string& linkage, const std::string& name, const detail_::Computation& computation,
                     const Schedule& schedule) {
    for (const auto& [dtype, size] : schedule.arenas) arenas_[dtype] = std::max(arenas_[dtype], size);
    const std::string body = source_.body_of(schedule);
    const std::string statements = without_comments(body);
    std::string start;
    for (const auto& arena : schedule.arenas) {
      if (mentions(statements, arena_name(arena.first))) start += start_of_arena(arena.first);
    }
    if (start.empty() && !mentions(statements, "memory")) start = "  (void)memory;\n";
    std::vector<std::string> parameters{name_ + "_memory* memory"};
    for (const Argument& argument : arguments_of(computation)) {
      parameters.push_back(argument.declaration());
      if (!mentions(statements, argument.name)) start += "  (void)" + argument.name + ";\n";
    }
    std::string signature = message("int ", name, "(", detail_::join_list(parameters), ")");
    functions_ += message("\n", linkage, signature, " {\n  int status = 0;\n", start, body, "  return status;\n}\n");
    return signature;
  }

  /// Lines of a comment, with the names that the options give, or else the inputs' `labels`.
  std::string listed(const std::vector<Argument>& arguments, const std::vector<std::string>& labels = {}) const {
    const auto inputs = static_cast<std::size_t>(std::ranges::count(arguments, true, &Argument::is_input));
    std::vector<std::string> names = options_.input_names.empty() ? labels : options_.input_names;
    const auto check = [](const char* kind, std::size_t given, std::size_t count) {
      require(given == 0 || given == count, "the count of ", kind, "_names is ", given, ", and that of the ", kind,
              "s is ", count);
    };
    check("input", names.size(), inputs);
    check("output", options_.output_names.size(), arguments.size() - inputs);
    names.resize(inputs);
    names.insert(names.end(), options_.output_names.begin(), options_.output_names.end());
    names.resize(arguments.size());
    std::string lines;
    for (std::size_t i = 0; i < names.size(); ++i) {
      lines += message(" *   ", arguments[i].name, ": ", arguments[i].description,
                       names[i].empty() ? "" : " " + comment_text(names[i]), "\n");
    }
    return lines;
  }

  void add_function(const std::string& name, const detail_::PlainProgram& program) {
    const detail_::Computation& computation = program.computation;
    declarations_ += "/* Each array is dense and row-major. An output may be an input's own memory.\n" +
                     listed(arguments_of(computation), labels_of(computation.inputs)) + " */\n";
    declarations_ += define("", name_ + "_" + name, computation, Schedule(program, state_, members_)) + ";\n\n";
  }

  /// The functions of ever longer pieces, for as long as their working memory is allowed.
  std::vector<std::string> add_pieces(const StreamedModel& stream) {
    const Index allowed = std::max(options_.stream_work_bytes, bytes_of(arenas_));
    std::vector<std::string> pieces;
    Index bytes = 0;
    for (Index units = 1; units <= stream.most_units() && bytes <= allowed / 2; units *= StreamedModel::growth) {
      std::string name = name_ + "_run";
      if (units != stream.given_units() || stream.is_counted(units)) {
        const detail_::PlainProgram program = form_of(stream.compile_block(units, stream.is_counted(units)));
        const auto is_known = [&](const Parameter& own) { return std::ranges::count(state_, own) > 0; };
        require(std::ranges::all_of(state_of({program}), is_known), "the stream's state depends on the block's size");
        const Schedule schedule(program, state_, members_);
        bytes = bytes_of(schedule.arenas);
        for (const auto& member : stream.staging(units)) bytes += member.second.bytes();
        if (units > 1 && bytes > allowed) break;
        define("static ", name = message("$piece", units), program.computation, schedule);
      } else {
        bytes = bytes_of(arenas_);
      }
      pieces.push_back(name);
      staging_ = stream.staging(units);
    }
    return pieces;
  }

  void add_stream(const StreamedModel& stream) {
    const std::string body = stream.body(add_pieces(stream));
    std::vector<std::string> parameters{name_ + "_memory* memory"};
    std::vector<Argument> arguments(stream.inputs.begin(), stream.inputs.end());
    arguments.insert(arguments.end(), stream.outputs.begin(), stream.outputs.end());
    for (const Argument& argument : arguments) parameters.push_back(argument.declaration());
    const std::string signature = message("int ", name_, "_stream(", detail_::join_list(parameters), ", int steps)");
    const std::string reset = message("void ", name_, "_reset(", name_, "_memory* memory)");
    declarations_ += message(stream.contract(capitals(name_)), listed(arguments), " */\n", signature,
                             ";\n\n/* Starts a new sequence. */\n", reset, ";\n\n");
    Code zeros;
    for (std::size_t i = 0; i < state_.size(); ++i) {
      if (stream.is_state(state_[i]) && state_[i].value().size() > 0)
        zeros.line("memset(memory->", members_[i], ", 0, sizeof memory->", members_[i], ");");
    }
    if (zeros.text().empty()) zeros.line("(void)memory;");
    functions_ += message("\n", signature, " {\n", body, "}\n\n", reset, " {\n", zeros.text(), "}\n");
  }

  const COptions& options_;
  const std::string& name_;
  bool streams_;
  Parameters state_;
  std::vector<std::string> members_;
  Source source_;
  std::map<DType, Index> arenas_;
  std::vector<std::pair<std::string, Type>> staging_;
  std::string declarations_, functions_;
};

/// With its folder among the include paths, such a header would be read in the place of the system's. These are C's
/// own, and those that the headers of C and C++ include on the usual systems. File systems may ignore the letter case.
bool hides_system_header(const std::string& stem) {
  constexpr std::string_view headers =
      " ASSERT COMPLEX CTYPE ERRNO FENV FLOAT INTTYPES ISO646 LIMITS LOCALE MATH SETJMP SIGNAL STDALIGN STDARG "
      "STDATOMIC"
      " STDBIT STDBOOL STDCKDINT STDDEF STDINT STDIO STDLIB STDNORETURN STRING TGMATH THREADS TIME UCHAR WCHAR WCTYPE"
      " ALLOCA AVAILABILITY CORECRT CRTDEFS ENDIAN FEATURES FEATURES-TIME64 LIBINTL MALLOC NEWLIB PTHREAD SAL SCHED"
      " SEMAPHORE STDC-PREDEF STRINGS SYSCALL SYSLIMITS UNISTD VADEFS VCRUNTIME XLOCALE ";
  return stem.find(' ') == std::string::npos && headers.find(" " + capitals(stem) + " ") != std::string_view::npos;
}

void check_names(const std::vector<CFunction>& functions, const COptions& options) {
  const auto check = [](const std::string& name, const char* advice = "") {
    require(is_identifier(name), "a C name is a letter and then letters, digits or underscores, and not '",
            comment_text(name), "'", advice);
  };
  check(options.name, ". Give another with the option name");
  const bool has_init_in_c = options.name == "cnd" || options.name == "mtx" || options.name == "sem";
  require(!has_init_in_c, "the C library has a function ", options.name,
          "_init. Give another name with the option name");
  require(!functions.empty(), "there is no function to export");
  std::set<std::string> taken{"memory", "memory_bytes", "init"};
  for (const CFunction& function : functions) {
    check(function.name);
    const std::string whole = options.name + "_" + function.name;
    const bool is_like_a_type = whole.ends_with("_t");  // which C reserves
    require(taken.insert(function.name).second && !is_like_a_type, "the name ", whole, " is taken");
  }
}

void write_files(const std::vector<CFunction>& functions, const std::filesystem::path& path, const COptions& options,
                 const StreamedModel* stream = nullptr) {
  const std::filesystem::path header = std::filesystem::path(path).replace_extension(".h");
  const auto [declarations, definitions] = detail_::about_file(path, [&] {
    require(path.extension() == ".c", "the name of a C file must end in .c");
    require(!hides_system_header(path.stem().string()), "its header would hide the C library's ",
            header.filename().string(), ", so give the file another name");
    require(options.stream == (stream != nullptr),
            "the option stream is for a layer. A program streams if its graph has a StreamState");
    require(options.stream || !options.stream_axis, "the option stream_axis needs the option stream");
    COptions named = options;
    if (named.name.empty()) named.name = path.stem().string();
    check_names(functions, named);
    const Files files(functions, named, stream);
    return std::pair(files.header(), files.source());
  });
  detail_::prepare_to_write(header);
  detail_::write_file(path, {definitions});
  detail_::write_file(header, {declarations});
}

}  // namespace
}  // namespace c

void export_c(const std::vector<CFunction>& functions, const std::filesystem::path& path, const COptions& options) {
  c::write_files(functions, path, options);
}

void export_c(const Program& program, const std::filesystem::path& path, const COptions& options) {
  export_c({{"run", program}}, path, options);
}

void export_c(const Layer& model, const Types& inputs, const std::filesystem::path& path, const COptions& options,
              Line line) {
  require(!inputs.empty(), "export_c: at least one input is needed");
  for (const Type& type : inputs) {
    require(std::ranges::count(type.shape, -1) <= (options.stream ? 1 : 0),
            "export_c: a C function has fixed sizes, so ", type, " needs a number for each -1");
  }
  model.parameters();  // an error unless the model has its weights
  if (options.stream) {
    const c::StreamedModel stream(model, inputs, options, line);
    const Program block = stream.compile_block(stream.given_units(), /*counted=*/false);
    return c::write_files({{"run", block}}, path, options, &stream);
  }
  const Graph graph(Phase::inference);
  Graph::Transaction transaction(graph);
  Vars vars;
  for (const Type& type : inputs) vars.push_back(graph.input("", type.shape, type.dtype, line));
  const Program program = compile({model.call({vars, line}), line}, {.device = {.threads = 1}});
  export_c(program, path, options);
  transaction.commit();
}

}  // namespace cotan
