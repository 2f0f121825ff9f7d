#include "run/rollouts/sampling.h"

#include <cmath>
#include <map>

#include "core/error.h"

namespace burnish {
namespace {

OwnedImages owned(const Images& images) {
  if (images.empty()) return {};
  return {{images.all.begin(), images.all.end()}, images.source->shared_from_this()};
}

}  // namespace

void sample_turns(Generator& generator, std::span<Turn> turns, const Sampling& sampling,
                  const std::vector<int32_t>& stop_tokens) {
  std::map<Generator::Id, Turn*> by_text;
  for (Turn& turn : turns) {
    const Generator::Id id = generator.add({.prompt = turn.completion->ids,
                                            .max_new_tokens = turn.most_tokens,
                                            .stop_tokens = stop_tokens,
                                            .sampling = sampling,
                                            .key = turn.key,
                                            .images = owned(turn.completion->images)});
    by_text[id] = &turn;
  }
  while (generator.unfinished() > 0) {
    for (const Generator::Token& token : generator.step()) {
      if (!std::isfinite(token.log_prob))
        fail({ErrorCode::Diverged}, "the model's logits are not finite; lower `learning_rate`, or check its weights");
      Turn& turn = *by_text.at(token.text);
      turn.completion->ids.push_back(token.id);
      turn.completion->labels.push_back(token.id);
      // A penalty changes the sampler's normalisation, so then its probabilities are not the trainer's.
      if (sampling.repetition_penalty == 1) turn.completion->sampled.push_back(token.log_prob);
      turn.has_stopped = token.ending == Answer::Ending::StopToken;
    }
  }
}

Completion completion_of(std::span<const int32_t> prompt) {
  return {.ids = {prompt.begin(), prompt.end()}, .labels = std::vector(prompt.size(), kMaskedLabel)};
}

}  // namespace burnish
