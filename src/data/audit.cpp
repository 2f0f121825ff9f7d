#include "data/audit.h"

#include "core/error.h"

namespace burnish {
namespace {

constexpr int64_t kExamplesShown = 10;

}  // namespace

void Examples::add(const std::string& name) {
  if (count_ < kExamplesShown) names_ += (count_ > 0 ? ", " : "") + name;
  ++count_;
}

std::string Examples::text() const {
  return count_ > kExamplesShown ? fmt::format("{} and {} more", names_, count_ - kExamplesShown) : names_;
}

std::string Audit::summary() const {
  int64_t drops = 0;
  for (const auto& [fate, samples] : dropped) drops += samples.count();
  std::string text = fmt::format("{} kept, {} dropped", kept, drops);
  if (trained_tokens > 0) {
    text += fmt::format(": {} tokens, {} trained, longest sample {}", tokens, trained_tokens, longest);
  } else if (kept > 0) {
    text += fmt::format(": prompts of {} tokens in all, the longest of {}", tokens, longest);
  }
  if (images > 0) text += fmt::format(", {} image{}", images, images == 1 ? "" : "s");
  if (truncated > 0) text += fmt::format("\n  {} of those kept cut to sequence_len {}", truncated, sequence_len);
  const auto describe = [&](Fate fate, std::string_view problem, std::string_view remedy) {
    if (!dropped.contains(fate)) return;
    text += fmt::format("\n  {} {} ({}); {}", dropped.at(fate).count(), problem, dropped.at(fate).text(), remedy);
  };
  describe(Fate::TooLong, fmt::format("longer than sequence_len {}", sequence_len),
           fmt::format("raise `sequence_len` to {} to keep them{}", longest_dropped,
                       drops_images ? ", or make their images smaller with `processor_kwargs`" : ""));
  describe(Fate::TooShort, fmt::format("shorter than min_sample_len {}", min_sample_len),
           "check for empty rows, or lower `min_sample_len`");
  describe(Fate::NothingToTrain, "with nothing to train", "check their answers, roles and labels");
  describe(Fate::Duplicate, "equal to an earlier sample", "unset `dataset_exact_deduplication` to keep them");
  describe(Fate::Trained, "equal to a training sample", "they would flatter the evaluation loss");
  return text;
}

}  // namespace burnish
