#include "data/report.h"

#include <algorithm>
#include <map>

#include "core/arithmetic.h"
#include "core/error.h"
#include "data/audit.h"
#include "data/duplicates.h"
#include "data/sample_file.h"

namespace burnish {
namespace {

std::string describe_lengths(const Dataset& samples) {
  std::vector<int64_t> lengths = samples.lengths();
  std::ranges::sort(lengths);
  const auto percentile = [&](int64_t percent) {
    return lengths[ceil_div<int64_t>(samples.size() * percent, 100) - 1];
  };
  return fmt::format(
      "Lengths of the {} training samples: shortest {}, median {}, 90% up to {}, 99% up to {}, longest {}",
      samples.size(), lengths.front(), percentile(50), percentile(90), percentile(99), lengths.back());
}

/// Empty if there are none.
std::string describe_images(const Dataset& samples) {
  std::vector<ImageKey> keys;
  std::vector<int64_t> sizes;
  int64_t owners = 0;
  for (int64_t index = 0; index < samples.size(); ++index) {
    owners += samples.record(index).images > 0 ? 1 : 0;
    for (const PlacedImage& image : samples[index].images.all) {
      keys.push_back(image.key);
      sizes.push_back(image.grid.tokens());
    }
  }
  if (keys.empty()) return "";
  std::ranges::sort(keys);
  std::ranges::sort(sizes);
  return fmt::format("\nImages: {} in {} samples, {} different; in tokens, smallest {}, median {}, largest {}",
                     sizes.size(), owners, std::unique(keys.begin(), keys.end()) - keys.begin(), sizes.front(),
                     sizes[(sizes.size() - 1) / 2], sizes.back());
}

std::string describe_repeats(const std::vector<Repeat>& repeats, const Dataset& samples, const Dataset& originals,
                             std::string_view remedy) {
  Examples pairs;
  for (const auto& [index, original] : repeats) {
    pairs.add(fmt::format("{} = {}", samples.origin(index).text(), originals.origin(original).text()));
  }
  return repeats.empty() ? "none" : fmt::format("{} ({}); {}", pairs.count(), pairs.text(), remedy);
}

std::string describe_packing(const Dataset& samples, const BatchOptions& batch) {
  const int64_t packs = count_packs(samples.lengths(), batch);
  const int64_t room = batch.micro_batch_size * batch.sequence_len;
  const double percent = 100.0 * samples.tokens() / packs / room;
  return fmt::format("Packing: {}{} pack{} of up to {} tokens, {:.1f}% full",
                     batch.sample_packing ? "" : "off; `sample_packing` would make ", packs, packs == 1 ? "" : "s",
                     room, percent);
}

/// Empty if no answer is rejected, as in supervised data.
std::string describe_preferences(const Dataset& samples) {
  int64_t pairs = 0;
  int64_t undesirable = 0;
  int64_t longer_chosen = 0;
  for (int64_t index = 0; index < samples.size(); ++index) {
    const SampleRecord& record = samples.record(index);
    if (record.rejected_length == 0) continue;
    ++(record.rejected_length == record.length ? undesirable : pairs);
    longer_chosen += record.length > 2 * record.rejected_length ? 1 : 0;
  }
  if (pairs > 0) return fmt::format("Pairs: {}, of which {} have a longer chosen answer", pairs, longer_chosen);
  if (undesirable == 0) return "";
  return fmt::format("Answers: {} desirable, {} undesirable", samples.size() - undesirable, undesirable);
}

std::string describe_endings(const Dataset& samples, const Tokenizer& tokenizer, std::span<const int32_t> stop_tokens) {
  const auto stops = [&](int32_t id) { return std::ranges::count(stop_tokens, id) > 0; };
  std::map<int32_t, int64_t> endings;
  Examples unended;
  for (int64_t index = 0; index < samples.size(); ++index) {
    const int32_t last = samples.record(index).last_target;
    if (stops(last) || tokenizer.is_special(last)) {
      ++endings[last];
    } else {
      unended.add(samples.origin(index).text());
    }
  }
  if (endings.empty())
    return "Stop token: never trained last, so the model will not learn to stop; check `train_on_eos`, `eot_tokens` "
           "and the labels";
  std::string text = "Stop token: trained";
  for (const auto& [id, count] : endings) {
    text += fmt::format("\n  {} end with {}", count, tokenizer.token(id));
    if (!stops(id))
      text += ", which is not an EOS of this model; to make other programs stop there, set `special_tokens.eos_token`";
  }
  if (unended.count() > 0) text += fmt::format("\n  {} end without one ({})", unended.count(), unended.text());
  return text;
}

}  // namespace

std::string report_on(const DatasetSplit& data, const BatchOptions& batch, const Tokenizer& tokenizer,
                      std::span<const int32_t> stop_tokens) {
  const auto& [train, validation] = data;
  std::string text = describe_lengths(train) + describe_images(train);
  text += "\nDuplicates: " +
          describe_repeats(find_duplicates(train), train, train, "`dataset_exact_deduplication: true` drops them");
  if (!validation.empty()) {
    text += "\nEvaluation samples that are also trained on: " +
            describe_repeats(find_shared(validation, train), validation, train, "they flatter the evaluation loss");
  }
  const std::string preferences = describe_preferences(train);
  return fmt::format("{}\n{}\n{}", text, preferences.empty() ? describe_packing(train, batch) : preferences,
                     describe_endings(train, tokenizer, stop_tokens));
}

}  // namespace burnish
