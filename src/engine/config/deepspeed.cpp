#include "engine/config/deepspeed.h"

#include "core/error.h"
#include "io/files.h"
#include "io/json_field.h"

namespace burnish {

std::string check_deepspeed(const Setting& deepspeed, const RunConfig& config) {
  const bool is_inline = deepspeed.form == Setting::Form::Mapping;
  const std::string source = is_inline ? deepspeed.place : expand_home(deepspeed.text());
  if (!is_inline && !path_exists(source)) return source + " does not exist, and one device does not need it";
  const Json document = is_inline ? deepspeed.json() : read_json(source);
  const JsonField root(document, source);

  for (const char* part : {"optimizer", "scheduler"}) {
    if (root[part]) root[part].reject("would replace the config's own; remove it from the DeepSpeed settings");
  }
  const auto must_agree = [&](std::string_view key, double value) {
    const JsonField field = root[key];
    if (!field || field.json() == Json("auto") || field.number() == value) return;
    field.reject(fmt::format("contradicts the config, which makes it {}; set it to \"auto\"", value));
  };
  const auto rows = static_cast<double>(config.batch.micro_batch_size);
  const auto accumulation = static_cast<double>(config.batch.gradient_accumulation_steps);
  must_agree("train_micro_batch_size_per_gpu", rows);
  must_agree("gradient_accumulation_steps", accumulation);
  must_agree("train_batch_size", rows * accumulation);
  must_agree("gradient_clipping", config.optimizer.max_grad_norm);
  return fmt::format("ZeRO stage {} has nothing to shard on one device",
                     root["zero_optimization"]["stage"].integer_or(0));
}

}  // namespace burnish
