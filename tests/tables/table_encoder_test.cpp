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
  CHECK(file.metadata.at("cotan.table").ends_with(R"("version":3})"));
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
  CHECK_FAILS("same value in every row", encoder_for("x,y\n1,yes\n2,YES\n"));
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

namespace {

const EncoderOptions published{.target = "y", .as_published = true};

/// Forty rows, with the columns x, a and y. `cell` gives x.
std::string with_column(const std::function<std::string(Index)>& cell, const std::string& name = "x") {
  std::string text = name + ",a,y\n";
  for (Index i = 0; i < 40; ++i) text += message(cell(i), ",", i % 7, ",", i % 2, "\n");
  return text;
}

TableEncoder saved_and_opened(const TableEncoder& encoder) {
  TensorFile file;
  encoder.save(file);
  return TableEncoder(file);
}

}  // namespace

TEST_CASE("missing cells are filled from the training rows, or are a category") {
  const Table whole = table_of("n,c,y\n1,a,yes\n3,NA,no\n9,a,N/A\n ,b,no\n?,,yes\n8,null,no\n7,b,\n");
  const Table table = rows_with_target(whole, published);
  const TableEncoder encoder(table, std::vector<Index>{0, 1, 2}, published);
  CHECK(encoder.classes() == std::vector<std::string>{"yes", "no"});
  CHECK(near(saved_and_opened(encoder).inputs(table),
             {-1, 0, 1, 0, 0, /**/ 1, 0, 0, 1, 0, /**/ 0, 1, 0, 0, 1, /**/ 0, 1, 0, 1, 0, /**/ 6, 0, 0, 1, 0}));
  CHECK(encoder.notes().at(0).starts_with("column 'n': 2 cells are missing"));
  CHECK(table.place(2, 0).ends_with("line 5, column 1 (n)"));
  CHECK_FAILS("is missing in 2 rows", TableEncoder(whole, std::vector<Index>{0}, published));
}

TEST_CASE("with warnings, what training never saw is no refusal") {
  std::vector<std::string> warnings;
  const Table table = table_of("time,fixed,city\n1700000003,NA,Bern\n1700000001,0.1,Graz\n");
  CHECK(near(encoder_for(people).inputs(table, warnings), {1, 0, 0, 0, -1, 0, 0, 0}));
  REQUIRE(warnings.size() == 2);
  CHECK(warnings[1].ends_with("'Bern' was not in the training table. This and 1 more like it count as no category"));
}

TEST_CASE("identifiers and free text are left out by name") {
  const auto number = [](Index i) { return message(100 + i); };
  for (const std::string& text :
       {with_column([](Index i) { return message("K-", i); }), with_column(number, "PassengerId"),
        with_column([](Index i) { return i % 4 > 0 ? message(i * 977) : message("PC ", i); }),
        with_column([](Index) { return ""; })}) {
    const TableEncoder encoder = encoder_for(text, published);
    CHECK(encoder.features() == std::vector<std::string>{"a"});
    CHECK(encoder.notes().at(0).find("': left out") != std::string::npos);
  }
  CHECK(encoder_for(with_column(number, "humid"), published).features().size() == 2);
  CHECK(
      encoder_for(with_column(number, "id"), {.target = "y", .as_published = true, .keep = {"id"}}).features().size() ==
      2);
  CHECK(encoder_for(with_column([](Index i) { return i % 4 == 0 ? "more" : message(i % 4); }), published)
            .notes()
            .at(0)
            .ends_with("numbers and text"));
}

TEST_CASE("amounts and dates become numbers") {
  const auto first_input = [](const std::string& text, const std::string& cell,
                              const EncoderOptions& options = published) {
    return saved_and_opened(encoder_for(text, options)).inputs(table_of("x,a\n" + cell + ",0\n")).at(0);
  };
  CHECK(first_input(with_column([](Index i) { return message("\"$1,00", i % 10, ".50\""); }), "($2.00)") == -2006);
  CHECK(first_input(with_column([](Index i) { return message(i, " km"); }), "3 KM") == 5);
  CHECK_FAILS("'3 mi' is not a finite number",
              first_input(with_column([](Index i) { return message(i, " km"); }), "3 mi"));
  CHECK(first_input(with_column([](Index i) { return message(1 + i % 28, "/2/2024"); }), "1/3/2024") == 57);

  const std::string unclear = with_column([](Index i) { return message("2/", 1 + i % 12, "/2024"); });
  CHECK(encoder_for(unclear, published).notes().at(0).find("could have its day or its month first") !=
        std::string::npos);
  CHECK(first_input(unclear, "2/3/2024", {.target = "y", .as_published = true, .day_first = false}) == 3);
  const Table hours = table_of(with_column([](Index i) { return message(i % 24, ":00"); }));
  CHECK(near(TableEncoder(hours, std::vector<Index>{0, 2}, published).inputs(table_of("x,a\n6:00,1\n")), {5, 1, 0, 0}));
}

TEST_CASE("each column's own cells decide its decimal mark") {
  for (const std::string other : {"\"7,5\"", "10.200.100.250"}) {
    const Table table = table_of(message("a,b,y\n1.500,", other, ",u\n2.500,", other, ",v\n"));
    CHECK(near(TableEncoder(table, std::vector<Index>{0, 1}, published).inputs(table_of("a,b\n3," + other + "\n")),
               {2, 0}));
  }
}

TEST_CASE("one error has the problems of all columns") {
  std::string text = "u,v,y\n";
  for (Index i = 0; i < 40; ++i)
    text += message(i == 3 ? "1.2.3" : message(i), ",", i == 5 || i == 6 ? "x" : message(i), ",", i % 2, "\n");
  for (const char* part : {"line 5, column 1 (u): '1.2.3'", "line 7, column 2 (v)", "line 8, column 2 (v)"})
    CHECK_FAILS(part, encoder_for(text, published));
}

TEST_CASE("without a header, new rows may lack the target") {
  const auto bare = [](const char* text) { return table_of(text, {.has_header = false}); };
  const TableEncoder encoder = saved_and_opened({bare("1,u,10\n3,v,30\n"), std::vector<Index>{0, 1}, {.target = "2"}});
  CHECK(near(encoder.inputs(bare("4,?,0\n")), {2, -2}));
  CHECK(near(encoder.inputs(bare("4,0\n")), {2, -2}));
  CHECK_FAILS("has 4 columns and no header", encoder.inputs(bare("0,4,u,0\n")));
}

TEST_CASE("a unit is never dropped from some cells alone") {
  struct Clash {
    const char *usual, *odd;
  };
  for (const Clash clash : {Clash{".2M", "50000"},
                            {"50000", ".2M"},
                            {"%", ".5"},
                            {" g", " kg"},
                            {" mW", " MW"},
                            {" MB", " Mb"},
                            {" Gbps", " GBps"},
                            {" kb/s", " kB/s"},
                            {" cal", " Cal"}}) {
    for (const Index every : {2, 3, 20}) {
      INFO(clash.usual, " with every ", every);
      const auto cell = [&](Index i) { return message(1 + i, i % every == 1 ? clash.odd : clash.usual); };
      CHECK_FAILS("ignore the column", encoder_for(with_column(cell), published));
    }
  }
  const TableEncoder millions =
      saved_and_opened(encoder_for(with_column([](Index i) { return message(i, "M"); }), published));
  CHECK(near(millions.inputs(table_of("x,a\n3M,0\n")), {5, -1}));
  CHECK_FAILS("'950000' is not a finite number in M", millions.inputs(table_of("x,a\n950000,0\n")));

  for (const Index every : {2, 7}) {  // a currency changes no scale
    const std::string prices = with_column([&](Index i) { return message(i % every == 0 ? "$" : "", i); });
    CHECK(near(encoder_for(prices, published).inputs(table_of("x,a\n$3,0\n3,0\n")), {5, -1, 5, -1}));
  }
  const std::string distances = with_column([](Index i) { return i % 5 == 0 ? "0" : message(i, " km"); });
  CHECK(near(encoder_for(distances, published).inputs(table_of("x,a\n3 km,0\n0,0\n")), {5, -1, -1, -1}));
  const std::string seats = with_column([](Index i) { return message(1 + i, "ABCDEF"[i % 6]); });
  CHECK(encoder_for(seats, published).features() == std::vector<std::string>{"a"});
}

TEST_CASE("a stored model of version 2 reads cells as its training did") {
  TensorFile file;
  file.metadata["cotan.table"] = R"({"version": 2, "features": [
      {"name": "x", "categories": [], "numbered": false, "mean": 1, "deviation": 2, "reading": "lenient", "unit": "m"},
      {"name": "c", "categories": ["", "AA"], "numbered": false, "mean": 0, "deviation": 1, "reading": "lenient"}],
      "target": {"name": "y", "categories": [], "numbered": false, "mean": 0, "deviation": 1}})";
  CHECK(near(TableEncoder(file).inputs(table_of("x,c\n3M,aa\n5,NA\n")), {1, 0, 1, 2, 1, 0}));
}

namespace {

using Names = std::vector<std::string>;

/// With these cells in turn in the column x.
std::string in_turn(const Names& cells) {
  return with_column([&](Index i) { return cells[i % cells.size()]; });
}

Names classes_of(const Names& cells, const EncoderOptions& options = {.target = "x", .as_published = true}) {
  return TableEncoder(rows_with_target(table_of(in_turn(cells)), options), std::vector<Index>{0, 1}, options).classes();
}

}  // namespace

TEST_CASE("letter case counts in codes, and not in words") {
  for (const Names& codes :
       {Names{"AA", "Aa", "aa", "BB"}, Names{"CO", "Co", "Ni", "other"}, Names{"AaBbCc", "AABBCC", "aabbcc", "x"},
        Names{"CM7", "Cm7", "G7", "x"}, Names{"ABC", "Abc", "abc", "x"}, Names{"RRYYCC", "rryycc", "y", "x"}}) {
    CHECK_FAILS("could be one class or two", classes_of(codes));
    CHECK_FAILS("declare the column text", classes_of(codes, {.target = "x"}));
    CHECK(classes_of(codes, {.target = "x", .text = {"x"}, .as_published = true}) == codes);
    const TableEncoder encoder = saved_and_opened(encoder_for(in_turn(codes), published));
    CHECK(near(encoder.inputs(table_of("x,a\n" + codes[1] + ",0\n")), {0, 1, 0, 0, -1}));
  }
  CHECK(classes_of({"Yes", "no", "yes", "NO", "Not sure", "NOT  SURE"}) == Names{"Yes", "no", "Not sure"});
  CHECK(classes_of({"Male", "MALE", "male", "Cat", "cat"}) == Names{"Male", "Cat"});
  CHECK_FAILS("could be one class or two", classes_of({"Rryy", "rryy", "x"}));
}

TEST_CASE("a class that is spelled like a missing cell is never lost") {
  for (const Names& cells :
       {Names{"EU", "NA", "AS"}, Names{"DE", "FR", "IT", "ES", "NO", "NA"}, Names{"APAC", "EMEA", "NA"},
        Names{"K", "Na", "Cl"}, Names{"alt", "null", "both"}, Names{"1", "2", "none"}}) {
    INFO(cells[0]);
    CHECK_FAILS("could be a class", classes_of(cells));
    CHECK(classes_of(cells, {.target = "x", .text = {"x"}, .as_published = true}) == cells);
  }
  for (const Names& cells :
       {Names{"yes", "no", "NA"}, Names{"1", "0", "NA"}, Names{"EU", "AS", "?"}, Names{"M", "F", "M", "F", "M", "NA"}})
    CHECK(classes_of(cells) == Names{cells[0], cells[1]});
  const TableEncoder regions = encoder_for(in_turn({"EU", "NA", "", "AS"}), published);
  CHECK(near(regions.inputs(table_of("x,a\nNA,0\n,0\n")), {0, 1, 0, 0, -1, /**/ 0, 0, 1, 0, -1}));
}

TEST_CASE("a repeated number far from the rest is said") {
  for (const std::string mark : {"-200", "9999"}) {
    const std::string text = with_column([&](Index i) { return i % 6 == 5 ? mark : message(i, ".5"); });
    for (const char* target : {"x", "y"}) {
      const Names said = encoder_for(text, {.target = target, .as_published = true}).warnings();
      REQUIRE(said.size() == 1);
      CHECK(said[0].find("line 7, column 1 (x): 6 cells are exactly " + mark) != std::string::npos);
    }
  }
  const std::string skewed = with_column([](Index i) { return message(i % 6 == 5 ? -200 : std::pow(1.3, i)); });
  const Names said = encoder_for(skewed, {.target = "x", .as_published = true}).warnings();
  REQUIRE(said.size() == 1);
  CHECK(said[0].find("6 cells are exactly -200") != std::string::npos);
  CHECK(encoder_for(in_turn({"0", "1", "2", "4", "8"}), published).warnings().empty());
}

TEST_CASE("the user's marks for missing cells are stored with the model") {
  const Table table = table_of("n,c,y\n1,a,0.5\n3,void,1.5\n-200,a,-200\n-200.0,a,0\n0,a,-200.00\n");
  const EncoderOptions options{.target = "y", .as_published = true, .missing = {"-200", "void", "N=0"}};
  const Table known = rows_with_target(table, options);
  const TableEncoder encoder = saved_and_opened({known, std::vector<Index>{0, 1}, options});
  CHECK(near(encoder.encode(known).target(), {-1, 1, -2}));
  CHECK(near(encoder.inputs(table), {-1, 0, 1, 0, /**/ 1, 0, 0, 1, /**/ 0, 1, 1, 0, /**/ 0, 1, 1, 0, /**/ 0, 1, 1, 0}));
  CHECK(classes_of({"EU", "NA", "AS"}, {.target = "x", .as_published = true, .missing = {"NA"}}) == Names{"EU", "AS"});
  CHECK_FAILS("no column is named 'm'",
              TableEncoder(table, std::vector<Index>{0}, {.target = "y", .missing = {"m=0"}}));
}

TEST_CASE("a name alone makes no identifier") {
  const auto is_feature = [](const char* name, const std::function<Index(Index)>& value) {
    return encoder_for(with_column([&](Index i) { return message(value(i)); }, name), published).features().size() == 2;
  };
  for (const char* name :
       {"NO", "No.", "index", "row", "serial", "customer_number", "instant", "rownum", "customerid"}) {
    INFO(name);
    CHECK(is_feature(name, [](Index i) { return i % 27 * 3; }));
    CHECK(!is_feature(name, [](Index i) { return 1 + i; }));
    CHECK(!is_feature(name, [](Index i) { return i + i / 5; }));  // as rows without a target leave it
  }
  CHECK(!is_feature("OrderNumber", [](Index i) { return 5000 + i * 7 % 40; }));
  CHECK(!is_feature("customer", [](Index i) { return 1001 + i; }));
  for (const char* name : {"day", "age", "dose"}) CHECK(is_feature(name, [](Index i) { return 1 + i; }));
  CHECK(is_feature("year", [](Index i) { return 2001 + i; }));
  CHECK(is_feature("reynolds_number", [](Index i) { return 1000 + 77 * i; }));
}

TEST_CASE("postcodes are categories") {
  const Names codes{"02139", "10001", "94110"};
  for (const EncoderOptions& options : {published, EncoderOptions{"y"}})
    CHECK(near(encoder_for(in_turn(codes), options).inputs(table_of("x,a\n94110,0\n")), {0, 0, 1, -1}));
  CHECK(classes_of(codes) == codes);
  const std::string western = with_column([](Index i) { return message(98001 + i % 2); }, "ZipCode");
  CHECK(near(encoder_for(western, published).inputs(table_of("zipcode,a\n98002,0\n")), {0, 1, -1}));
  for (const Names& amounts : {Names{"01", "03", "12"}, Names{"1", "3", "012", "4000"}})
    CHECK(near(encoder_for(in_turn(amounts), published).inputs(table_of("x,a\n4,0\n")), {2, -1}));
}

TEST_CASE("padded headings and times of day are numbers") {
  for (const Index base : {1000, 10000}) {
    const std::string text = with_column([&](Index i) { return message(base + 9 * i).substr(1); });
    CHECK(near(encoder_for(text, published).inputs(table_of("x,a\n027,0\n")), {5, -1}));
    CHECK(encoder_for(text, {.target = "x", .as_published = true}).task() == Task::regression);
  }
}

TEST_CASE("whole numbers with letters that repeat are labels") {
  for (const Names& ends : {Names{"st", "nd", "th"}, Names{"", "", "B"}}) {
    std::string text = "x,y\n";
    for (Index i = 0; i < 120; ++i) text += message(1 + i % 30, ends[i % 3], ",", i % 2, "\n");
    const Tensor inputs = encoder_for(text, published).inputs(table_of("x\n3" + ends[2] + "\n"));
    CHECK(inputs == generate({DType::f32, {1, 30}}, [](Index i) { return i == 2 ? 1 : 0; }));
  }
  std::string amounts = "x,y\n";
  for (Index i = 0; i < 120; ++i) amounts += message(1 + i % 30, i % 3 > 0 ? ".2M," : "50000,", i % 2, "\n");
  CHECK_FAILS("ignore the column", encoder_for(amounts, published));
}

TEST_CASE("a row of totals is no sample") {
  CHECK_FAILS("line 42, column 1 (x): this looks like a row of totals",
              encoder_for(in_turn({"north", "south"}) + "Total,115,20\n", published));
  CHECK(encoder_for(in_turn({"partial", "total"}), published).features().size() == 2);
}

TEST_CASE("an encoded table makes the inputs of each batch, and they are those of the whole") {
  const Table table = table_of(in_turn({"red", "green", "", "blue"}));
  const TableEncoder encoder(table, std::vector<Index>{0, 1}, published);
  const Tensor whole = encoder.inputs(table);
  const Dataset part = encoder.encode(table).select({7, 2, 5, 0}).select({2, 1});
  CHECK(part.inputs()[0] == select_rows(whole, {5, 2}));
  CHECK(part.target() == Tensor({2}, {1, 0}));
  Names warnings;
  CHECK(encoder.samples(table, warnings).inputs()[0] == whole);
}

TEST_CASE("new dates do not get an order that training never showed") {
  const TableEncoder encoder = saved_and_opened(encoder_for(in_turn({"2024-03-01", "2024-03-03"}), published));
  CHECK_FAILS("the day or the month could be first", encoder.inputs(table_of("x,a\n04/03/2024,0\n")));
  CHECK(near(encoder.inputs(table_of("x,a\n3/4/2024,0\n3/13/2024,0\n")), {2, -1, 11, -1}));
  CHECK(near(encoder.inputs(table_of("x,a\n4/3/2024,0\n13/3/2024,0\n")), {2, -1, 11, -1}));
}
