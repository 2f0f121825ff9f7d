#include "generate/answer_options.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "execute/generation_sizes.h"

namespace burnish {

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

void check_batch_size(int64_t size) {
  if (size < 0 || size > kMostTextsAtOnce)
    refuse("`batch_size` must be from 1 to {}, but is {}", kMostTextsAtOnce, size);
}

}  // namespace burnish
