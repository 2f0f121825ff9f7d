#include "run/sample_feed.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "data/row_encoder.h"

namespace burnish {
namespace {

std::vector<int64_t> indices_from(int64_t first, int64_t count) {
  std::vector<int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

int64_t prompt_length(const Sample& sample) {
  return std::ranges::find_if(sample.labels, [](int32_t label) { return label != kMaskedLabel; }) -
         sample.labels.begin();
}

/// A sample's prompt with the answer of the one before it, cut to `limit` tokens. It depends on no step, so that the
/// reference model can score it in advance.
SampleTokens mismatch(const Dataset& samples, int64_t index, int64_t limit) {
  const Sample own = samples[index];
  const Sample other = samples[(index + samples.size() - 1) % samples.size()];
  const Sample prompt = own.part(0, prompt_length(own));
  const int64_t first = prompt_length(other);
  const Sample answer = other.part(first, std::min(other.length() - first, limit - prompt.length()));
  SampleTokens tokens;
  for (const Sample& part : {prompt, answer}) {
    tokens.input_ids.insert(tokens.input_ids.end(), part.input_ids.begin(), part.input_ids.end());
    tokens.labels.insert(tokens.labels.end(), part.labels.begin(), part.labels.end());
  }
  return tokens;
}

}  // namespace

struct SampleFeed::Selection {
  std::vector<Sample> samples;
  std::vector<SampleTokens> mismatched_tokens;
  std::vector<Sample> mismatched;
  std::vector<Scores> reference;
  std::vector<Scores> mismatched_reference;

  std::unique_ptr<Objective> objective(const PreferenceOptions& options) const {
    return make_objective(options, {mismatched, reference, mismatched_reference});
  }
};

SampleFeed::Selection SampleFeed::select(std::span<const int64_t> indices) const {
  Selection chosen;
  for (const int64_t index : indices) {
    chosen.samples.push_back(samples_[index]);
    if (needs_mismatched()) chosen.mismatched_tokens.push_back(mismatch(samples_, index, sequence_len_));
    if (index < std::ssize(reference_)) chosen.reference.push_back(reference_[index]);
    if (index < std::ssize(mismatched_reference_)) chosen.mismatched_reference.push_back(mismatched_reference_[index]);
  }
  for (size_t i = 0; i < chosen.mismatched_tokens.size(); ++i) {
    Sample& sample = chosen.mismatched.emplace_back(chosen.mismatched_tokens[i].view());
    sample.images = chosen.samples[i].images.within(prompt_length(chosen.samples[i]));
  }
  return chosen;
}

int64_t SampleFeed::longest_sequence() const {
  int64_t longest = samples_.empty() ? 0 : std::ranges::max(samples_.lengths());
  for (int64_t index = 0; needs_mismatched() && index < samples_.size(); ++index)
    longest = std::max(longest, mismatch(samples_, index, sequence_len_).view().length());
  return longest;
}

void SampleFeed::store_reference(Trainer& trainer) {
  constexpr int64_t kSamplesAtOnce = 1024;  // Bounds the host's memory.
  for (int64_t first = 0; first < samples_.size(); first += kSamplesAtOnce) {
    const Selection some = select(indices_from(first, std::min(kSamplesAtOnce, samples_.size() - first)));
    std::ranges::copy(trainer.score(some.samples), std::back_inserter(reference_));
    std::ranges::copy(trainer.score(some.mismatched), std::back_inserter(mismatched_reference_));
  }
}

void SampleFeed::read_ahead(Trainer& trainer, std::span<const int64_t> indices) const {
  std::vector<Sample> samples;
  for (const int64_t index : indices) samples.push_back(samples_[index]);
  trainer.read_ahead(samples);
}

StepResult SampleFeed::step(Trainer& trainer, std::span<const int64_t> indices, int64_t number,
                            double learning_rate) const {
  const Selection some = select(indices);
  return trainer.step(some.samples, number, learning_rate, *some.objective(preference_));
}

Evaluation SampleFeed::evaluate(Trainer& trainer) const { return evaluate(trainer, indices_from(0, samples_.size())); }

Evaluation SampleFeed::evaluate(Trainer& trainer, std::span<const int64_t> indices) const {
  const Selection some = select(indices);
  const Loss loss = trainer.evaluate(some.samples, *some.objective(preference_));
  return {.loss = loss.mean, .tokens = loss.trained_tokens, .metrics = loss.metrics};
}

}  // namespace burnish
