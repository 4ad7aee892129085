#include <cotan/train/tables/dates.hpp>

#include "support.hpp"

namespace {

std::vector<double> sizes(const std::string& text, const CsvOptions& options = {}) {
  const Table table = table_of(text, options);
  return table.numbers(table.find("leaf size"));
}

}  // namespace

TEST_CASE("tables as people save them give the clean file's cells") {
  for (const char* text : {
           "leaf size,kind\n1.5,a b\n-2000.25,c\n",
           "\ufeffleaf size,kind\r\n1.5,a b\r\n-2000.25,c",
           "leaf size,kind\r1.5,a b\r-2000.25,c\r",
           "leaf size;kind\n1,5;a b\n-2.000,25;c\n",
           "sep=;\nleaf size;kind;\n1,5;a b;\n\u22122\u00a0000,25;c;\n;;\n",
           "leaf size\tkind\n+15e-1\ta b\n-2'000.25\tc\n",
           "\"leaf size\", \"kind\"\n\"1.5\" , \"a b\"\n\"-2,000.25\",c\n",
           "leaf size,kind\n\"1,5\",a b\n\"-2000,25\",c\n",
           "Leaves of 2024\n\n Leaf_Size |KIND\n\n 1.5 | a b\u00a0\n   \n-2000.25|c\n\n",
           "Leaves,,\n,,\n,leaf size,kind\n0,1.5,a b\n1,-2000.25,c\n",
           "Leaves, measured\nkind;note;leaf size\na b;\"x;\"\"y\"\"\nz\";1,5\nc;;-2000,25\n",
       }) {
    INFO(std::string(text));
    const Table table = table_of(text);
    CHECK(sizes(text) == std::vector{1.5, -2000.25});
    CHECK(table.cell(0, table.find("kind")) == "a b");
    CHECK(!table.has_numbers(table.find("kind")));
  }
  CHECK(table_of("a,b\n\"x \"\"y\"\"\",5\" nail\n").cell(0, 0) == "x \"y\"");
  CHECK(sizes("leaf size,tags\n1,a;b\n2,c;d\n") == std::vector{1.0, 2.0});
  CHECK(sizes("leaf size\n1.250\n2\n") == std::vector{1.25, 2.0});
}

TEST_CASE("what is ambiguous or broken is an error with its line and column") {
  for (const std::string cell :
       {"", "nan", "inf", "-Infinity", "NA", "1e999", "0x10", "1.2.3", "1,23.5", "5 kg", "-"}) {
    CHECK_FAILS("line 4, column 2 (leaf size)", sizes("kind;leaf size\n\"a\nb\";1.5\nc;" + cell + "\n"));
  }
  CHECK_FAILS("line 2, column 1 (leaf size): '1.250' could have", sizes("leaf size;kind\n1.250;a\n"));
  CHECK(sizes("leaf size;kind\n1.250;a\n", {.decimal_mark = ','}) == std::vector{1250.0});
  CHECK_FAILS("'1,250' could have", sizes("leaf size,kind\n\"1,250\",a\n"));
  CHECK_FAILS("'2,5' is not a finite number with the decimal mark '.'", sizes("leaf size;kind\n1.5;a\n2,5;b\n"));
  CHECK_FAILS("line 3, column 2: the row ends here", table_of("a,b\n1,2\n3\n4,5\n"));
  CHECK_FAILS("line 3, column 3: the header on line 1 has no name for '5'", table_of("a,b\n1,2\n3,4,5\n6,7\n"));
  CHECK_FAILS("line 3, column 2: the quote is never closed", table_of("a,b\n1,2\n3,\"4\n"));
  CHECK_FAILS("line 1, column 2: the quote is never closed", table_of("a,\"b\n1,2\n", {.has_header = std::nullopt}));
  CHECK_FAILS("a second column is named 'a'", table_of("a,a\n1,2\n"));
  CHECK_FAILS("line 1 holds numbers", table_of("5.1,3.5,setosa\n4.9,3.0,setosa\n"));
  CHECK(table_of("2023,2024\n1,2\n", {.header_line = 1}).names()[1] == "2024");
  CHECK_FAILS("line 2 is not UTF-8", table_of("a,b\nZ\xfcrich,1\n"));
  CHECK_FAILS("no rows", table_of("a,b\n"));
  CHECK_FAILS("no header", table_of(""));
  CHECK_FAILS("There are: a, b", table_of("a,b\n1,2\n").find("c"));
  CHECK_FAILS("several columns", table_of("a b,a_b\n1,2\n").find("AB"));
}

TEST_CASE("limits") {
  CHECK_FAILS("past the limit of 5", table_of("a,b\n1,2\n", {.max_file_bytes = 5}));
  CHECK_FAILS("line 3, column 2: the field is longer", table_of("a,b\n1,2\n1," + std::string(70000, 'x')));
#ifndef _WIN32
  CHECK_FAILS("not a regular file", read_csv("/dev/zero"));
#endif
}

TEST_CASE("written fields stay text") {
  CHECK(csv_field("plain") == "plain");
  CHECK(csv_field("-1.5") == "-1.5");
  CHECK(csv_field("a,\"b\"") == "\"a,\"\"b\"\"\"");
  CHECK(csv_field("@SUM(A1)") == "\"'@SUM(A1)\"");
}

TEST_CASE("the rows below the first tell whether it is a header") {
  const CsvOptions open{.has_header = std::nullopt, .spaces_may_delimit = true};
  const auto repeated = [](const std::string& rows) { return rows + rows + rows + rows + rows; };
  const std::string adults = repeated("50,Private,83311,a,b,c\n38,State-gov,215646,a,b,c\n");
  for (const std::string& text :
       {"39,State-gov,77516,a,b,c\n" + adults, "Census,,,,,\n\n39,,?,a,b,c\n" + adults,
        "p,x,s\n" + repeated("e,x,y\np,b,s\n"), "2024-01-31,1\n" + repeated("2024-02-01,5\n2024-02-02,0\n")}) {
    INFO(text);
    const Table table = table_of(text, open);
    CHECK(!table.has_header());
    CHECK(table.rows() == 11);
    CHECK(table.names()[1] == "2");
  }
  CHECK_FAILS("line 1 holds numbers", table_of("39,State-gov,77516,a,b,c\n" + adults));
  for (const std::string& text : {"age,work,2019,x,y,z\n" + adults, "kind,cap,gill\n" + repeated("e,x,y\np,b,s\n")})
    CHECK(table_of(text, open).rows() == 10);
  for (const char* first : {"0,1,2\n", "2019,2020,2021\n"}) {
    const std::string text = first + repeated("0.5,1.5,0.1\n2.5,0.25,7\n");
    CHECK_FAILS("line 1 could name the columns, or be the first row of data", table_of(text, open));
    CHECK(table_of(text, {.has_header = false}).rows() == 11);
  }
}

TEST_CASE("runs of spaces set off columns, where nothing else does") {
  const CsvOptions open{.has_header = std::nullopt, .spaces_may_delimit = true};
  for (const char* text :
       {"size  n   kind\n 1.5  7   \"a b\"\n-2    8   c  \r\n3 9 c\n", "1.5  7\t\"a b\"\n-2   8\t\"c\"\n3 9\tc\n",
        "# size n kind\n1,5 7,0 \"a b\"\n-2,0 8,0 c\n3,0 9,0 c\n", "size\tn\tkind\n1.5\t7\ta b\n-2\t8\tc\n3\t9\tc\n",
        "size, n, kind\n1.5, 7, a b\n-2, 8, c\n3, 9, c\n", "1.5\t\t7\t\"a b\"\n-2\t8\tc\n3\t9\tc\n",
        "\"size\" \"n\" \"kind\"\n\"1\" 1.5 7 \"a b\"\n\"2\" -2 8 \"c\"\n\"3\" 3 9 \"c\"\n"}) {
    INFO(std::string(text));
    const Table table = table_of(text, open);
    CHECK(table.numbers(0) == std::vector{1.5, -2.0, 3.0});
    CHECK(table.cell(0, 2) == "a b");
    CHECK(table_of(text, {.has_header = table.has_header(), .spaces_may_delimit = true}).names() == table.names());
  }
}

TEST_CASE("all broken rows are named at once") {
  const std::string text = "a,b\n1,2\n3\n4,5\n6,7,8\n9,10\n";
  CHECK_FAILS("has 2 columns; line 5, column 3", table_of(text));
  std::vector<std::string> broken;
  CHECK(table_of(text, {.broken_rows = &broken}).rows() == 3);
  CHECK(broken.size() == 2);
}

TEST_CASE("dates and times") {
  const auto days = [](const char* text, bool day_first = false) {
    return detail_::parse_timestamp(text, day_first).value_or(detail_::Timestamp{-1, false}).days;
  };
  constexpr double fifth_of_march = 19787;  // of 2024
  for (const char* text : {"2024-03-05", "2024/3/5", "5.3.2024", "3/5/24", "5 Mar 2024", "05-Mar-24",
                           "Tue, March 5th, 2024", "20240305T000000"})
    CHECK(days(text) == fifth_of_march);
  CHECK(days("5/3/2024", true) == fifth_of_march);
  for (const char* text :
       {"2024-03-05T18:00:00Z", "2024-03-05 20:30:00.0+02:30", "3/5/2024 6:00 PM", "2024-03-05 13:00 -0500"})
    CHECK(days(text) == fifth_of_march + 0.75);
  CHECK(days("2024-03") == fifth_of_march - 4);
  CHECK(days("12:00 am") == 0);
  for (const char* text :
       {"2023-02-29", "13/13/2024", "1.2.3", "10.200.100.250", "7590-VHVEG", "3:2", "May", "20-30", "2024.5", "12:61"})
    CHECK(days(text) == -1);
}

TEST_CASE("the header again, where files were joined, is no row") {
  for (const char* again : {"leaf size,kind\n", "\ufeff\"leaf size\",kind\r\n", "\nLeaf_Size, Kind\n"}) {
    const std::string text = message("leaf size,kind\n1,a\n2,b\n", again, "3,a\n", again, "4,b\n");
    CHECK(sizes(text) == std::vector{1.0, 2.0, 3.0, 4.0});
    CHECK(sizes(text, {.has_header = std::nullopt}) == std::vector{1.0, 2.0, 3.0, 4.0});
  }
  CHECK_FAILS("line 3 is the header again, in another order", table_of("from,to\na,b\nto,from\nb,a\n"));
  for (const char* text : {"0,1\n0,1\n1,0\n", "a,b\na,b\nb,a\n", "word\nword\nother\n"})
    CHECK(table_of(text, {.header_line = 1}).rows() == 2);
}
