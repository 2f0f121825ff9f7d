#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/load.h"
#include "support/testing.h"
#include "text/small_tokenizer.h"

namespace burnish {

/// Loads data with a tokenizer that has one token for each byte.
class DataTest : public testing::Test {
 protected:
  DataTest() {
    use_tokenizer({"<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>"}, true);
    folder.write("model/tokenizer_config.json", R"({"bos_token": "<bos>", "eos_token": "<eos>"})");
  }

  void use_tokenizer(std::initializer_list<const char*> special_tokens, bool adds_bos) const {
    folder.write("model/tokenizer.json", byte_tokenizer(special_tokens, adds_bos).dump());
  }

  LoadedData load_all(const std::vector<DatasetOptions>& datasets) {
    notices.clear();
    return load_data(
        datasets, options, TokenizerFiles(folder.path() / "model"),
        [this](const std::string& line) { notices.push_back(line); }, storage);
  }

  LoadedData load(std::string_view content, const RowFormat& format, std::string_view name = "rows.jsonl") {
    return load_all({{.path = folder.write(name, content), .format = format}});
  }

  /// Each sample's text, with its trained stretches in «».
  std::vector<std::string> show(const LoadedData& data) const {
    const TokenizerFiles files(folder.path() / "model");
    std::vector<std::string> texts;
    for (int64_t index = 0; index < data.samples.size(); ++index) {
      const Sample sample = data.samples[index];
      std::string& text = texts.emplace_back();
      for (size_t begin = 0, end = 0; begin < sample.labels.size(); begin = end) {
        const bool is_masked = sample.labels[begin] == kMaskedLabel;
        while (end < sample.labels.size() && (sample.labels[end] == kMaskedLabel) == is_masked) ++end;
        const std::string stretch =
            files.tokenizer().decode((is_masked ? sample.input_ids : sample.labels).subspan(begin, end - begin));
        text += is_masked ? stretch : "«" + stretch + "»";
      }
    }
    return texts;
  }

  /// The one sample of one row.
  std::string show(std::string_view row, const RowFormat& format) {
    const std::vector<std::string> texts = show(load(row, format));
    EXPECT_EQ(texts.size(), 1);
    return texts.at(0);
  }

  testing::AssertionResult refuses(std::string_view content, const RowFormat& format,
                                   std::initializer_list<std::string_view> parts) {
    return is_refused([&] { load(content, format); }, parts);
  }

  bool noticed(std::string_view part) const {
    return notices.size() == 1 && notices[0].find(part) != std::string::npos;
  }

  TemporaryFolder folder;
  DataOptions options;
  DataStorage storage;
  std::vector<std::string> notices;
};

}  // namespace burnish
