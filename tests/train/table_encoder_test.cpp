#include "support.hpp"

namespace {

TableEncoder encoder_for(const std::string& text, const EncoderOptions& options = {"y"}) {
  return {table_of(text), std::vector<Index>{0, 1}, options};
}

std::string numbered_rows(const std::string& before, Index count) {
  std::string text = "x,y\n";
  for (Index i = 0; i < count; ++i) text += message(before, i, ",", i % 2, "\n");
  return text;
}

const std::string people =
    "time,fixed,city,y\n1700000001,0.1,Oslo,yes\n1700000003,0.1,Rome,no\n1700000010,0.3,oslo ,yes\n";

}  // namespace

TEST_CASE("scaling sees the training rows alone, and copes with a constant column") {
  const TableEncoder encoder = encoder_for(people);
  const Dataset data = encoder.encode(table_of(people));
  CHECK(near(data.inputs()[0], {-1, 0, 1, 0, 1, 0, 0, 1, 8, 0.2, 1, 0}));
  CHECK(data.target() == Tensor({3}, {0, 1, 0}));
  CHECK(encoder.classes() == std::vector<std::string>{"yes", "no"});
  CHECK(encoder.warnings().at(0).find("line 3, column 3 (city): 'Rome' occurs only once") != std::string::npos);
}

TEST_CASE("a scaler undoes itself") {
  const Tensor samples = rand_uniform({50, 2, 2}, 1e6, 1e6 + 1, 1, DType::f64);
  const Scaler scaler = Scaler::fit(samples);
  CHECK(near(evaluate(variance(Graph().constant(scaler.transform(samples)), {0})), {1, 1, 1, 1}));
  CHECK(near(scaler.inverse(scaler.transform(samples)), samples, 1e-12));
  CHECK_FAILS("for 4 features", scaler.transform(zeros({1, 3})));
}

TEST_CASE("a saved encoder matches columns by name, and refuses a new category") {
  TensorFile file;
  encoder_for(people, {.target = "Y", .ignore = {"fixed"}}).save(file);
  const TableEncoder encoder(file);
  CHECK(near(encoder.inputs(table_of("City;other;Time\nROME;x;1700000004\n")), {2, 0, 1}));
  CHECK_FAILS("line 2, column 1 (city): the category 'Bern' was not", encoder.inputs(table_of("city,time\nBern,1\n")));
  CHECK_FAILS("no column is named 'time'", encoder.inputs(table_of("city,age\nRome,1\n")));
  CHECK_FAILS("no table model", TableEncoder(TensorFile()));
}

TEST_CASE("the task follows the target") {
  CHECK(encoder_for("x,y\n1,3\n2,7\n3,3.0\n").classes() == std::vector<std::string>{"3", "7"});
  CHECK(encoder_for("x,y\n1,3\n2,7.5\n").task() == Task::regression);
  CHECK(encoder_for("x,y\n1,3\n2,7\n", {"y", Task::regression}).decode(1) == 7);
  CHECK_FAILS("'a' is not a finite number", encoder_for("x,y\n1,a\n2,b\n", {"y", Task::regression}));
  CHECK_FAILS("same value in every row", encoder_for("x,y\n1,a\n2,A\n"));
}

TEST_CASE("no column becomes categories by accident") {
  CHECK_FAILS("'?' is not a finite number", encoder_for("x,y\n?,0\n?,1\n3,1\n"));
  CHECK(encoder_for("x,y\n2,0\n5more,1\n", {.target = "y", .text = {"x"}}).features().size() == 1);
  CHECK_FAILS("line 3, column 1 (x): the cell is empty", encoder_for("x,y\na,0\n,1\n"));
  CHECK_FAILS("'NaN' marks a missing value", encoder_for("x,y\na,0\nNaN,1\n"));
  CHECK_FAILS("'5%' is not a plain number", encoder_for("x,y\n5%,0\n7%,1\n"));
  CHECK_FAILS("'day 0' is not a plain number", encoder_for(numbered_rows("day ", 30)));
  CHECK_FAILS("(x): the column has more than 1000 categories", encoder_for(numbered_rows("name ", 1001)));
}

TEST_CASE("a column that is not used has no say in the decimal mark") {
  const std::vector<Index> rows{0, 1};
  const TableEncoder encoder(table_of("a,b,y\n1.5,20,u\n0.5,40,v\n"), rows, {.target = "y"});
  const Tensor expected = encoder.inputs(table_of("a,b\n1.250,30\n"));
  CHECK(near(expected, {0.5, 0}));
  for (const std::string unused : {"\"7,5\"", "10.200.100.250", "\"Smith, J\""}) {
    CHECK(encoder.inputs(table_of("a,b,c\n1.250,30," + unused + "\n")) == expected);
    CHECK_FAILS("could have a decimal mark", encoder.inputs(table_of("a;b;c\n1.250;30;" + unused + "\n")));
    const Table training = table_of(message("c,a,y\n", unused, ",1.500,u\n", unused, ",2.500,v\n"));
    CHECK(near(TableEncoder(training, rows, {.target = "y", .ignore = {"c"}}).inputs(table_of("a\n3\n")), {2}));
  }
  CHECK(near(encoder.inputs(table_of("a;b\n1.250;30,0\n")), {2498, 0}));  // one that is used does

  CHECK(table_of("a,c\n1.250,10.200.100.250\n").numbers(0) == std::vector{1.25});
  CHECK_FAILS("could have a decimal mark", table_of("a,c\n1.250,\"7,5\"\n").numbers(0));
}
