#include <algorithm>
#include <cmath>

#include "burnish/commands.h"
#include "core/error.h"
#include "engine/notices.h"
#include "engine/prompt.h"
#include "engine/run_model.h"

namespace burnish {
namespace {

constexpr int64_t kMostNewTokens = 1 << 16;
constexpr std::string_view kUnfinishedCharacter = "\xef\xbf\xbd";

int32_t likeliest_token(const std::vector<float>& logits) {
  if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); })) {
    fail("the logits are not finite; check the weights of the model and its adapter");
  }
  return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
}

}  // namespace

std::string inference(const ConfigSource& source, const InferenceOptions& options, Observer& observer) {
  if (options.max_new_tokens < 1 || options.max_new_tokens > kMostNewTokens) {
    refuse("--max-new-tokens must be from 1 to {}, but is {}", kMostNewTokens, options.max_new_tokens);
  }
  const Notify notify = notices_to(observer);
  const RunConfig config = read_run_config(source, notify);
  const Compute compute = open_compute(config.device, config.place_of("device"), notify);
  RunModel model(config, RunModel::Use::AsItIs, observer);
  const TokenizerFiles& files = model.tokenizer();
  auto [tokens, stop_tokens] = make_prompt(options.prompt, config, files);
  stop_tokens.insert(stop_tokens.end(), model.config().end_tokens.begin(), model.config().end_tokens.end());

  const int64_t prompt_length = std::ssize(tokens);
  const int64_t longest = prompt_length + options.max_new_tokens;
  const auto trainer = load_without_training(model, compute, {longest, longest, false}, config, notify);
  observer.on_status(fmt::format("Asking {}, using {}",
                                 config.lora_model_dir.empty() ? config.base_model : config.lora_model_dir.string(),
                                 compute.description()));

  std::string answer;
  size_t shown = 0;
  while (std::ssize(tokens) < longest) {
    const int32_t next = likeliest_token(trainer->logits(tokens));
    if (std::ranges::count(stop_tokens, next) > 0) break;
    tokens.push_back(next);
    answer = files.tokenizer().decode(std::span(tokens).subspan(prompt_length), true);
    if (answer.size() <= shown || answer.ends_with(kUnfinishedCharacter)) continue;
    observer.on_text(answer.substr(std::exchange(shown, answer.size())));
  }
  if (answer.size() > shown) observer.on_text(answer.substr(shown));
  return answer;
}

}  // namespace burnish
