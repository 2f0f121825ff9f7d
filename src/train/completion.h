#pragma once

#include <span>
#include <vector>

#include "core/sample.h"

namespace burnish {

/// A prompt with what the model wrote after it, and all that the loss knows of that.
struct Completion {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;  ///< Masked in the prompt, in the results of tools, and in a text that is left out.
  double advantage = 0;

  // Log-probabilities of the targets. Each is empty if the loss does without it.
  std::vector<float> sampled{};  ///< As the sampler had them. They serve only to show how far it is from the trainer.
  std::vector<float> old{};      ///< As the trainer had them when it was sampled, if the weights have changed since.
  std::vector<float> reference{};
  std::vector<float> teacher{};

  Images images{};  ///< Of the prompt.

  Sample sample() const { return {ids, labels, 0, images}; }
};

inline std::vector<Sample> samples_of(std::span<const Completion> completions) {
  std::vector<Sample> samples;
  samples.reserve(completions.size());
  for (const Completion& completion : completions) samples.push_back(completion.sample());
  return samples;
}

}  // namespace burnish
