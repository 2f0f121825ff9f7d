#include "text/tokenizer_files.h"

#include "support/testing.h"
#include "text/small_tokenizer.h"

namespace burnish {
namespace {

using Ids = std::vector<int32_t>;

class ModelTokenizer : public testing::Test {
 protected:
  ModelTokenizer() { folder.write("tokenizer.json", byte_tokenizer({"<s>", "</s>", "<end>"}, true).dump()); }

  TokenizerFiles load(const TokenizerOverrides& overrides = {}) const {
    return TokenizerFiles(folder.path(), overrides);
  }

  TemporaryFolder folder;
};

TEST_F(ModelTokenizer, TheLegacyMapCountsOnlyWithoutAListOfAddedTokens) {
  folder.write("special_tokens_map.json", R"({"eos_token": {"content": "<end>"}})");
  folder.write("tokenizer_config.json", R"({"bos_token": null, "eos_token": "</s>"})");
  EXPECT_EQ(load().special_id("eos_token"), 258);
  EXPECT_EQ(load().special_id("bos_token"), std::nullopt);
  folder.write("tokenizer_config.json",
               R"({"eos_token": "</s>", "added_tokens_decoder": {"259": {"content": "<think>"}}})");
  EXPECT_EQ(load().special_id("eos_token"), 257);
  EXPECT_EQ(load().tokenizer().encode("<think>").ids, (Ids{259}));
}

TEST_F(ModelTokenizer, TakesAnUnnamedEosFromTheModelConfig) {
  folder.write("config.json", R"({"eos_token_id": 257})");
  EXPECT_EQ(load().special_tokens(), (Json::Object{{"eos_token", "</s>"}}));
}

TEST_F(ModelTokenizer, StartsWithExactlyOneBosWhateverAddBosTokenSays) {
  folder.write("tokenizer_config.json", R"({"bos_token": "<s>", "add_bos_token": false})");
  for (const char* text : {"a", "<s>a", "<s><s>a"}) {
    const Encoding encoding = load().encode_start(text);
    EXPECT_EQ(encoding.ids, (Ids{256, 'a'}));
    EXPECT_EQ(encoding.spans.size(), 2);
  }
}

TEST_F(ModelTokenizer, FindsTheTemplateInTheOrderOfPrecedence) {
  EXPECT_EQ(load().chat_template(), nullptr);
  folder.write("chat_template.json", R"({"chat_template": "processor"})");
  EXPECT_EQ(load().chat_template()->text, "processor");
  folder.write(
      "tokenizer_config.json",
      R"({"chat_template": [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "config"}]})");
  EXPECT_EQ(load().chat_template()->text, "config");
  EXPECT_EQ(load().chat_template(true)->text, "tools");
  folder.write("chat_template.jinja", "file");
  EXPECT_EQ(load().chat_template(true)->text, "file");
  EXPECT_EQ(load({.chat_template = TemplateSource{"run.yml", "run"}}).chat_template()->text, "run");
}

TEST_F(ModelTokenizer, OutputFilesHoldTheOverridesAndNoStaleTemplate) {
  folder.write("tokenizer_config.json", R"({"eos_token": "</s>", "chat_template": "stale", "model_max_length": 8})");
  const TemporaryFolder output;
  for (const TokenizerFile& file :
       load({.special_tokens = {{"eos_token", "<end>"}}}).output_files({{kDefaultTemplate, {"", "used"}}})) {
    EXPECT_EQ(file.content.find("stale"), std::string::npos);
    output.write(file.name, file.content);
  }
  const TokenizerFiles saved(output.path());
  EXPECT_EQ(saved.special_id("eos_token"), 258);
  EXPECT_EQ(saved.chat_template()->text, "used");
  EXPECT_EQ(*read_json(output.path() / "tokenizer_config.json").find("model_max_length"), Json(8));
}

TEST_F(ModelTokenizer, ATemplateLosesItsByteOrderMark) {
  folder.write("chat_template.jinja", "\uFEFFtext");
  EXPECT_EQ(load().chat_template()->text, "text");
}

TEST_F(ModelTokenizer, RefusesAConfigThatItCannotFollow) {
  folder.write("tokenizer_config.json", "{\n\"split_special_tokens\": true}");
  EXPECT_TRUE(is_refused([&] { load(); }, {"tokenizer_config.json:2: `split_special_tokens`"}));
  folder.write("tokenizer_config.json", R"({"added_tokens_decoder": {"259": {"content": "<x>", "special": "no"}}})");
  EXPECT_TRUE(is_refused([&] { load(); }, {"tokenizer_config.json:1: `added_tokens_decoder.259.special`"}));
  std::filesystem::remove(folder.path() / "tokenizer_config.json");
  std::filesystem::create_symlink("../../blobs/1", folder.path() / "tokenizer_config.json");
  EXPECT_TRUE(is_refused([&] { load(); }, {"tokenizer_config.json", "leads nowhere"}));
}

TEST_F(ModelTokenizer, AddsNewTokensAfterTheOthers) {
  const auto size = static_cast<int32_t>(load().tokenizer().size());
  const TokenizerFiles files =
      load({.special_tokens = {{"pad_token", "<pad>"}}, .additional_special_tokens = {"<end>"}, .tokens = {"<new>"}});
  EXPECT_EQ(files.new_tokens(), (std::vector{size, size + 1}));
  EXPECT_EQ(files.tokenizer().encode("<new><pad>").ids, (std::vector{size + 1, size}));
}

TEST_F(ModelTokenizer, RefusesUnknownRolesAndDamagedFiles) {
  EXPECT_TRUE(is_refused([&] { load({.special_tokens = {{"end_token", "<end>"}}}); }, {"end_token"}));
  folder.write("tokenizer_config.json", R"({"eos_token": 2})");
  EXPECT_TRUE(is_refused([&] { load(); }, {"tokenizer_config.json", "eos_token"}));
  EXPECT_TRUE(is_refused([&] { TokenizerFiles(folder.path() / "absent"); }, {"tokenizer.json", "no such file"}));
}

}  // namespace
}  // namespace burnish
