#include "io/json.h"

#include "io/json_field.h"
#include "support/testing.h"

namespace burnish {
namespace {

TEST(Json, KeepsOrderKindsAndDigits) {
  const std::string text = R"({"z":[1,2.0,1e-05,0.1],"a":{"é\n\u0001":null},"t":true,"e":[]})";
  EXPECT_EQ(parse_json(text, "x").dump(), text);
  EXPECT_EQ(parse_json(R"({"a":[1]})", "x").dump(2), "{\n  \"a\": [\n    1\n  ]\n}");
}

TEST(Json, ErrorsGiveFileLineAndColumn) {
  EXPECT_TRUE(is_refused([] { parse_json("{\n  \"a\": x}", "rows.jsonl", 7); }, {"rows.jsonl:8:", "column 8"}));
  EXPECT_TRUE(is_refused([] { parse_json("[1e999]", "x"); }, {"x:1:", "overflow"}));
  EXPECT_TRUE(is_refused([] { parse_json(std::string("{}\0junk", 7), "x"); }, {"NUL"}));
  EXPECT_TRUE(is_refused([] { parse_json(std::string(100000, '['), "x"); }, {"nested"}));
  EXPECT_TRUE(is_refused([] { read_json("/nowhere/config.json"); }, {"/nowhere/config.json", "cannot be read"}));
}

TEST(Json, CommonMistakesGetTheirOwnRemedy) {
  EXPECT_TRUE(is_refused([] { parse_json("version https://git-lfs.github.com/spec/v1\n", "x"); }, {"git lfs pull"}));
  EXPECT_TRUE(is_refused([] { parse_json(R"({"score": NaN})", "x"); }, {"write null"}));
  EXPECT_TRUE(is_refused([] { parse_json("{'text': 'a'}", "x"); }, {"json.dumps"}));
}

TEST(JsonField, GivesTheLineOfAValueInAFileOrOfTheObjectThatLacksIt) {
  const TemporaryFolder folder;
  const std::filesystem::path file = folder.write("config.json", R"({
    "note": "a \"size\": [{,", "empty": [], "none": {},
    "text": {
      "size": [1,
               {"size": true}],
      "sizes": 2},
    "size": null})");
  const Json document = read_json(file);
  const JsonField root(document, file.string());
  EXPECT_TRUE(is_refused([&] { root["size"].integer(); }, {"config.json:7: `size`"}));
  EXPECT_TRUE(is_refused([&] { root["text"]["size"].integer(); }, {"config.json:4: `text.size`"}));
  EXPECT_TRUE(is_refused([&] { root["text"]["size"].items()[1]["size"].integer(); }, {"config.json:5: "}));
  EXPECT_TRUE(is_refused([&] { root["text"]["sizes"].string(); }, {"config.json:6: "}));
  EXPECT_TRUE(is_refused([&] { root["text"]["size_2"].integer(); }, {"config.json:3: "}));
  EXPECT_TRUE(is_refused([&] { root["layers"].integer(); }, {"config.json:1: "}));
}

TEST(JsonField, NamesThePlaceOfAWrongValue) {
  const Json document = parse_json(R"({"rope": {"factors": [8.0, "x"]}, "none": null})", "config.json");
  const JsonField root(document, "config.json");
  EXPECT_EQ(root["rope"]["factors"].items()[0].integer(), 8);
  EXPECT_EQ(root["none"]["deeper"].integer_or(3), 3);
  EXPECT_TRUE(is_refused([&] { root["rope"]["factors"].items()[1].number(); },
                         {"config.json: `rope.factors[1]` must be a number, but is a string"}));
  EXPECT_TRUE(is_refused([&] { root["layers"].integer(); }, {"`layers` is missing"}));
}

}  // namespace
}  // namespace burnish
