#include "data/report.h"

#include "data/data_fixture.h"

namespace burnish {
namespace {

class Report : public DataTest {
 protected:
  /// With the temporary folder's name left out.
  std::string report(const DatasetSplit& data, const BatchOptions& batch) const {
    const TokenizerFiles files(folder.path() / "model");
    std::string text = report_on(data, batch, files.tokenizer(), std::vector{*files.special_id("eos_token")});
    const std::string prefix = folder.path() / "";
    for (size_t at = 0; (at = text.find(prefix)) != std::string::npos;) text.erase(at, prefix.size());
    return text;
  }
};

TEST_F(Report, CountsLengthsRepeatsPacksAndEndings) {
  options.sequence_len = 8;
  const DatasetSplit data{.train = load("ab\nabcdefghi\nab\nabcd\n", CompletionFormat{}, "t.txt").samples,
                          .validation = load("x\nabcd\n", CompletionFormat{}, "v.txt").samples};
  // Lengths 4, 8, 3, 4 and 6 go into the packs 4+3, 8, 4 and 6.
  EXPECT_EQ(report(data, {.sequence_len = 8, .sample_packing = true, .shuffle = false}),
            "Lengths of the 5 training samples: shortest 3, median 4, 90% up to 8, 99% up to 8, longest 8\n"
            "Duplicates: 1 (t.txt:3 = t.txt:1); `dataset_exact_deduplication: true` drops them\n"
            "Evaluation samples that are also trained on: 1 (v.txt:2 = t.txt:4); they flatter the evaluation loss\n"
            "Packing: 4 packs of up to 8 tokens, 78.1% full\n"
            "Stop token: trained\n"
            "  4 end with <eos>\n"
            "  1 end without one (t.txt:2)");
}

TEST_F(Report, SaysWhenTheModelWillNotStop) {
  ChatFormat chat{.chat_template = TemplateSource{
                      "t", "{% for m in messages %}{{ m.role }}:{{ m.content }}<end_of_turn>{% endfor %}"}};
  const auto last_lines = [&] {
    const std::string_view row =
        R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]})";
    const std::string text = report({.train = load(row, chat).samples}, {});
    return text.substr(text.find("Stop token"));
  };
  EXPECT_TRUE(last_lines().starts_with("Stop token: trained\n  1 end with <end_of_turn>, which is not an EOS"))
      << last_lines();
  chat.train_on_eos = TrainOnEnd::None;
  EXPECT_TRUE(last_lines().starts_with("Stop token: never trained")) << last_lines();
}

}  // namespace
}  // namespace burnish
