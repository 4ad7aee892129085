// Trains a classifier or a regressor on a table, saves it, and predicts with it.
#include <cotan/cotan.hpp>
#include <cstring>
#include <iomanip>
#include <iostream>

#include "command_line.hpp"

using namespace cotan;

namespace {

struct Settings {
  std::string file, task, delimiter, decimal, dates, save, predict, history, curves;
  EncoderOptions columns{.target = "", .as_published = true};
  bool no_header = false;
  Index header = 0, seed = 0, epochs = 0;
};

Table read_table(const Settings& settings, std::optional<bool> has_header, std::vector<std::string>* broken_rows) {
  const auto one_letter = [](const char* flag, const std::string& given) -> std::optional<char> {
    if (given == "tab") return '\t';
    require(given.size() <= 1, flag, " takes one character, not ", given);
    return given.empty() ? std::nullopt : std::optional(given[0]);
  };
  return read_csv(settings.file, {.delimiter = one_letter("--delimiter", settings.delimiter),
                                  .decimal_mark = one_letter("--decimal", settings.decimal),
                                  .header_line = settings.header != 0 ? std::optional(settings.header) : std::nullopt,
                                  .has_header = settings.no_header ? false : (settings.header != 0 ? true : has_header),
                                  .spaces_may_delimit = true,
                                  .broken_rows = broken_rows});
}

/// Whether the flag has the first of its two values, if it is given.
std::optional<bool> is_first(const char* flag, const std::string& given, const char* first, const char* second) {
  require(given.empty() || given == first || given == second, flag, " is ", first, " or ", second, ", not ", given);
  return given.empty() ? std::nullopt : std::optional(given == first);
}

Layer network(const TableEncoder& encoder) {
  return Sequential{Linear(64), SiLU(), Linear(64), SiLU(), Linear(std::max<Index>(std::ssize(encoder.classes()), 1))};
}

/// The library does not know this program's flags, so they are added to its questions.
std::string with_flags(std::string text) {
  for (const auto& [question, flags] :
       {std::pair("Say whether the file has a header", "--no-header, or --header LINE"),
        std::pair("say which line it is", "--header LINE"), std::pair("an identifier", "--keep COLUMN keeps it"),
        std::pair("Say which decimal mark the file uses", "--decimal"),
        std::pair("month first. Say which", "--dates dmy or mdy"), std::pair("ignore the column", "--ignore COLUMN"),
        std::pair("declare the column text", "--text COLUMN"), std::pair(" as missing", "--missing [COLUMN=]VALUE")}) {
    if (const std::size_t place = text.find(question); place != std::string::npos)
      text.insert(place + std::strlen(question), message(" (", flags, ")"));
  }
  return text;
}

/// The encoder, the rows to train on and those to test on. One error names all broken rows and columns.
std::tuple<TableEncoder, Dataset, Dataset> read_and_encode(const Settings& settings) {
  EncoderOptions options = settings.columns;
  require(!options.target.empty(), "--target must name the column to predict");
  options.day_first = is_first("--dates", settings.dates, "dmy", "mdy");
  if (const std::optional<bool> classifies = is_first("--task", settings.task, "classification", "regression"))
    options.task = *classifies ? Task::classification : Task::regression;
  std::vector<std::string> problems;
  try {
    const Table whole = read_table(settings, std::nullopt, &problems);
    const Table table = rows_with_target(whole, options);
    require(table.rows() >= 10, settings.file, ": ", table.rows(),
            " rows are too few to train and test on: 10 are needed");
    // A fifth of the rows is for the test alone: not even the scaling sees it.
    const auto [known_rows, test_rows] = split_rows(table.rows(), 0.2, static_cast<std::uint64_t>(settings.seed));
    const TableEncoder encoder(table, known_rows, options);
    const Dataset all = encoder.encode(table);
    if (problems.empty()) {
      if (!table.has_header()) std::cerr << "the file has no header, so its columns are numbered from 1\n";
      if (const Index count = whole.rows() - table.rows(); count > 0)
        std::cerr << "left out " << count << (count == 1 ? " row" : " rows") << " with no target\n";
      return {encoder, all.select(known_rows), all.select(test_rows)};
    }
  } catch (const Error& error) {
    problems.emplace_back(error.what());
  }
  for (const std::string& problem : std::span(problems).subspan(1)) problems[0] += "; " + problem;
  fail(problems[0]);
}

void train(const Settings& settings) {
  const auto [encoder, known_set, test_set] = read_and_encode(settings);
  for (const std::string& note : encoder.notes()) std::cerr << with_flags(note) << '\n';
  for (const std::string& warning : encoder.warnings()) std::cerr << "warning: " << with_flags(warning) << '\n';
  const auto seed = static_cast<std::uint64_t>(settings.seed);
  const auto [train_set, validation_set] = known_set.split(0.15, seed);
  const bool classifies = encoder.task() == Task::classification;
  std::cout << "rows " << known_set.size() + test_set.size() << ", features " << encoder.features().size()
            << (classifies ? message(", classes ", encoder.classes().size()) : ", regression") << '\n'
            << std::flush;

  // Large tables get larger batches and fewer epochs, so that the time grows no faster than the rows.
  const Index batch = std::clamp<Index>(train_set.size() / 200, 16, 256);
  const Index epochs = settings.epochs != 0 ? settings.epochs : std::clamp<Index>(2'000'000 / train_set.size(), 5, 150);
  const Layer net = network(encoder);
  Trainer trainer(net, classifies ? Loss(SoftmaxCrossEntropy({.smoothing = 0.02})) : SquaredError(),
                  AdamW({.rate = 3e-3}), {.seed = seed});
  const History history = trainer.fit(train_set, {.epochs = epochs,
                                                  .batch = batch,
                                                  .schedule = cosine_decay(),
                                                  .validation = validation_set,
                                                  .patience = 30,
                                                  .progress = train_set.size() > 20'000});
  std::cerr << "trained for " << history.epochs() << " epochs, and kept the weights of epoch "
            << history.best.value_or(0) + 1 << '\n';

  if (!settings.save.empty()) {  // first, as it is the one that a failed write must not cost
    TensorFile file = weights_of(net);
    encoder.save(file);
    write_safetensors(settings.save, file);
  }
  if (!settings.history.empty()) history.write_csv(settings.history);
  if (!settings.curves.empty()) history.write_svg(settings.curves);
  const Metrics test = trainer.evaluate(test_set);
  const double rmse = encoder.decode(std::sqrt(test.loss)) - encoder.decode(0);
  if (classifies) std::cout << "test accuracy " << std::fixed << std::setprecision(4) << test.accuracy << '\n';
  if (!classifies) std::cout << "test rmse " << std::setprecision(5) << rmse << '\n';
}

/// Prints a table with one prediction for each row.
void predict(const Settings& settings) {
  require(settings.columns.missing.empty(), "--missing is for training, and the model keeps the marks given there");
  const TensorFile file = read_safetensors(settings.predict);
  const TableEncoder encoder(file);
  const Layer net = network(encoder);
  load_weights(net, file);
  std::vector<std::string> warnings;
  const Dataset samples = encoder.samples(read_table(settings, encoder.had_header(), nullptr), warnings);
  for (const std::string& warning : warnings) std::cerr << "warning: " << warning << '\n';
  const bool classifies = encoder.task() == Task::classification;
  const Layer best = [](const Var& logits) { return Vars{argmax(logits, {1}), max(softmax(logits), {1})}; };
  Predictor predictor(classifies ? Sequential{net, best} : net);
  std::cout << csv_field(encoder.target()) << (classifies ? ",probability\n" : "\n")
            << (classifies ? std::fixed : std::defaultfloat) << std::setprecision(classifies ? 4 : 12);
  for (const std::vector<Index>& rows : samples.batches(256, {.join_single = false})) {
    const std::vector<Tensor> found = predictor.call(samples.select(rows).inputs());
    for (Index i = 0; i < std::ssize(rows); ++i) {
      if (classifies) std::cout << csv_field(encoder.classes().at(found[0].view<Index>()[i])) << ',';
      std::cout << (classifies ? found[1].at(i) : encoder.decode(found[0].at(i))) << '\n';
    }
  }
}

void train_or_predict(const Settings& settings) {
  require(!settings.file.empty(), "name the file that holds the table: see --help");
  for (const std::string& output : {settings.save, settings.history, settings.curves}) {
    std::error_code absent;
    require(!std::filesystem::equivalent(output, settings.file, absent), output,
            " is the table itself, and would be overwritten");
    require(output.empty() || settings.predict.empty(), "--predict does not train, so it cannot write ", output);
    require(output.empty() || std::filesystem::is_directory(std::filesystem::absolute(output).parent_path()), output,
            ": its folder does not exist");
  }
  try {
    settings.predict.empty() ? train(settings) : predict(settings);
  } catch (const Error& error) {
    fail(with_flags(error.what()));
  }
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  EncoderOptions& columns = settings.columns;
  return run(argc, argv, "Trains a small network on a table, and prints its score on a fifth of the rows.",
             {{"file", &settings.file, "The table, as CSV, TSV or columns between spaces"},
              {"--target", &columns.target, "The column to predict: its name, or without a header its number from 1"},
              {"--task", &settings.task, "classification or regression; found from the target otherwise"},
              {"--ignore", &columns.ignore, "Columns to leave out"},
              {"--text", &columns.text, "Columns that hold categories, whatever they look like"},
              {"--keep", &columns.keep, "Columns to learn from, though they look like identifiers"},
              {"--missing", &columns.missing, "Marks for a missing cell, as in -999, or for one column age=0"},
              {"--seed", &settings.seed, "Decides the split, the initial weights and the shuffling"},
              {"--epochs", &settings.epochs, "The most passes over the rows; 0 chooses by their count"},
              {"--delimiter", &settings.delimiter, "One character, or tab; found from the file otherwise"},
              {"--decimal", &settings.decimal, "The decimal mark, . or ,; found from the file otherwise"},
              {"--header", &settings.header, "The line that names the columns; 0 finds it"},
              {"--no-header", &settings.no_header, "The first row is data; found from the file otherwise"},
              {"--dates", &settings.dates, "dmy or mdy, for dates such as 3/5/2024; found from each column otherwise"},
              {"--history", &settings.history, "A CSV file to write each epoch's losses to"},
              {"--curves", &settings.curves, "An SVG file to draw them in"},
              {"--save", &settings.save, "A safetensors file to write the model to"},
              {"--predict", &settings.predict, "Such a file: prints its prediction for each row, and does not train"}},
             [&] { train_or_predict(settings); });
}
