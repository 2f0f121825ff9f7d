#include "generate/sampling.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.h"

namespace burnish {
namespace {

struct Candidate {
  double weight = 0;  ///< Its probability over that of the likeliest.
  int32_t token = 0;
};

double total_weight(std::span<const Candidate> candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

/// The fewest from the start whose weights reach `sum`, and at least one.
size_t count_to_reach(std::span<const Candidate> candidates, double sum) {
  size_t count = 1;
  for (double reached = candidates[0].weight; reached < sum && count < candidates.size(); ++count)
    reached += candidates[count].weight;
  return count;
}

void keep_likeliest(std::vector<Candidate>& candidates, const Sampling& sampling) {
  const auto is_likelier = [](const Candidate& a, const Candidate& b) {
    return a.weight > b.weight || (a.weight == b.weight && a.token < b.token);
  };
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(candidates)) {
    std::nth_element(candidates.begin(), candidates.begin() + sampling.top_k, candidates.end(), is_likelier);
    candidates.resize(sampling.top_k);
  }
  if (sampling.top_p < 1) {
    // Sorting a whole vocabulary takes longer than a GPU takes for a token. Those below this weigh too little together.
    const double total = total_weight(candidates);
    const double least = std::min(1.0, (1 - sampling.top_p) * total / static_cast<double>(candidates.size()));
    std::erase_if(candidates, [&](const Candidate& one) { return one.weight < least; });
    std::sort(candidates.begin(), candidates.end(), is_likelier);
    candidates.resize(count_to_reach(candidates, sampling.top_p * total));
  }
  std::erase_if(candidates, [&](const Candidate& one) { return one.weight < sampling.min_p || one.weight == 0; });
}

}  // namespace

void check_answer_options(const AnswerOptions& options) {
  const auto check = [](std::string_view name, double value, double least, double most) {
    if (std::isnan(value) || value < least || value > most)
      refuse("`{}` must be from {} to {}, but is {}", name, least, most, value);
  };
  const Sampling& sampling = options.sampling;
  check("max_new_tokens", static_cast<double>(options.max_new_tokens), 1, 1 << 24);
  check("temperature", sampling.temperature, 0, 100);
  check("top_k", static_cast<double>(sampling.top_k), 0, 1 << 24);
  check("top_p", sampling.top_p, 0, 1);
  check("min_p", sampling.min_p, 0, 1);
  check("repetition_penalty", sampling.repetition_penalty, 0.01, 100);
  if (sampling.temperature == 0 && (sampling.top_k > 1 || sampling.top_p < 1 || sampling.min_p > 0))
    refuse("`top_k`, `top_p` and `min_p` need a `temperature` above 0; without it, the likeliest token is taken");
  if (std::ranges::count(options.stop, "") > 0) refuse("a `stop` text is empty");
}

int32_t choose_token(std::vector<float> logits, std::span<const int32_t> text, const Sampling& sampling, double draw) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    fail("the logits are not finite; check the weights of the model and its adapter");
  if (const auto penalty = static_cast<float>(sampling.repetition_penalty); penalty != 1) {
    for (const int32_t token : std::set(text.begin(), text.end()))
      logits[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
  }
  const auto best = std::ranges::max_element(logits);
  if (sampling.temperature == 0) return static_cast<int32_t>(best - logits.begin());

  std::vector<Candidate> candidates(logits.size());
  for (int32_t token = 0; token < std::ssize(logits); ++token)
    candidates[token] = {std::exp((logits[token] - *best) / sampling.temperature), token};
  keep_likeliest(candidates, sampling);
  return candidates[count_to_reach(candidates, draw * total_weight(candidates)) - 1].token;
}

}  // namespace burnish
