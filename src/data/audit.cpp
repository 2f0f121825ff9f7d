#include "data/audit.h"

#include <algorithm>

#include "core/error.h"

namespace burnish {
namespace {

constexpr int64_t kLinesShown = 10;

/// "  3 <problem> (a.jsonl:2, a.jsonl:5, b.jsonl:1); <remedy>", or nothing if no sample was dropped for this reason.
std::string describe(const Audit& audit, DropReason reason, std::string_view problem, std::string_view remedy) {
  int64_t count = 0;
  std::string places;
  for (const DroppedSample& sample : audit.dropped) {
    if (sample.reason == reason && ++count <= kLinesShown) places += (count > 1 ? ", " : "") + sample.origin.text();
  }
  if (count == 0) return {};
  if (count > kLinesShown) places += fmt::format(" and {} more", count - kLinesShown);
  return fmt::format("\n  {} {} ({}); {}", count, problem, places, remedy);
}

}  // namespace

std::string Audit::summary() const {
  std::string text = fmt::format("{} kept, {} dropped", kept, dropped.size());
  if (kept > 0) text += fmt::format(": {} tokens, {} trained, longest sample {}", tokens, trained_tokens, longest);
  if (truncated > 0) text += fmt::format("\n  {} of those kept cut to sequence_len {}", truncated, sequence_len);
  int64_t needed = 0;
  for (const DroppedSample& sample : dropped) needed = std::max(needed, sample.length);
  text += describe(*this, DropReason::TooLong, fmt::format("longer than sequence_len {}", sequence_len),
                   fmt::format("raise `sequence_len` to {} to keep them", needed));
  text += describe(*this, DropReason::TooShort, fmt::format("shorter than min_sample_len {}", min_sample_len),
                   "check for empty rows, or lower `min_sample_len`");
  text += describe(*this, DropReason::NothingToTrain, "with nothing to train", "check their answers, roles and labels");
  return text;
}

}  // namespace burnish
