#include "run/sample_text.h"

#include <algorithm>

#include <fmt/core.h>

namespace burnish {
namespace {

/// Each piece is what its tokens add to the decoded text: alone, they could lose a leading space.
Example as_example(const Sample& sample, const RowOrigin& origin, const Tokenizer& tokenizer) {
  const auto is_trained = [&](size_t i) { return i > 0 && sample.labels[i] != kMaskedLabel; };
  Example example{.origin = origin.text()};
  std::string before;
  for (size_t end = 1; end <= sample.input_ids.size(); ++end) {
    if (end < sample.input_ids.size() && is_trained(end) == is_trained(end - 1)) continue;
    std::string text = tokenizer.decode(sample.input_ids.first(end));
    example.pieces.push_back({std::string(std::ranges::mismatch(before, text).in2, text.end()), is_trained(end - 1)});
    before = std::move(text);
  }
  return example;
}

}  // namespace

std::vector<Sequence> sequences_of(const Sample& sample, const RunConfig& config) {
  if (!config.preference.has_rated_answers()) return {{"", sample}};
  std::vector<Sequence> sides = {{"chosen", sample.chosen()}, {"rejected", sample.rejected()}};
  std::erase_if(sides, [](const Sequence& one) { return one.sample.length() == 0; });
  return sides;
}

std::vector<Example> first_examples(const Dataset& samples, int64_t count, const RunConfig& config,
                                    const Tokenizer& tokenizer) {
  std::vector<Example> examples;
  for (int64_t index = 0; index < std::min(count, samples.size()); ++index) {
    for (const auto& [side, sample] : sequences_of(samples[index], config)) {
      examples.push_back(as_example(sample, samples.origin(index), tokenizer));
      if (!side.empty()) examples.back().origin += fmt::format(" ({})", side);
    }
  }
  return examples;
}

}  // namespace burnish
