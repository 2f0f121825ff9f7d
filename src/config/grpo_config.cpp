#include "config/grpo_config.h"

#include <algorithm>
#include <utility>

#include "config/faults.h"
#include "core/error.h"
#include "text/tokenizer/pattern.h"

namespace burnish {
namespace {

using namespace rule;
using S = const Setting&;
using G = GrpoOptions&;

constexpr int64_t kMostCompletions = int64_t{1} << 16;
constexpr size_t kMostFunctions = 100;

// In the order of their enums.
constexpr std::string_view kLosses = "dapo grpo bnpo dr_grpo cispo sapo vespo luspo";
constexpr std::string_view kScalings = "group batch none";

/// Each built-in reward, and its options.
constexpr std::pair<std::string_view, std::string_view> kBuiltIn[] = {{"exact_match", "column pattern"},
                                                                      {"number_match", "column pattern"},
                                                                      {"regex", "pattern"},
                                                                      {"json_valid", "pattern"},
                                                                      {"length", "target"}};

template <typename Enum>
Enum named_in(std::string_view words, const Setting& setting) {
  const std::vector<std::string_view> names = split_words(words);
  return static_cast<Enum>(std::ranges::find(names, setting.text()) - names.begin());
}

std::vector<std::string> function_names(const Setting& list) {
  std::vector<std::string> names = list.texts();
  if (names.size() > kMostFunctions) list.reject(fmt::format("has more than {} entries; combine some", kMostFunctions));
  return names;
}

void read_rewards(const Setting& list, GrpoOptions& grpo) {
  for (std::string& name : function_names(list)) {
    const RewardOptions& reward = grpo.rewards.emplace_back(RewardOptions{std::move(name)});
    const bool is_known = std::ranges::count(kBuiltIn, reward.name, [](const auto& one) { return one.first; }) > 0;
    if (reward.name.find('/') != std::string::npos) {
      list.reject(
          fmt::format("has `{}`, but Burnish runs no reward model and takes no path; name a function, as in "
                      "`rewards.score` for `score` in rewards.py",
                      reward.name));
    }
    if (reward.is_built_in() && !is_known) {
      list.reject(
          fmt::format("has `{}`, which is not built in; use `module.function`, exact_match, number_match, "
                      "regex, json_valid or length",
                      reward.name));
    }
  }
  grpo.advantages.weights.assign(grpo.rewards.size(), 1);
}

void read_weights(const Setting& list, GrpoOptions& grpo) {
  if (list.items().size() != grpo.rewards.size())
    list.reject(fmt::format("must have a weight for each of the {} entries of `reward_funcs`", grpo.rewards.size()));
  std::ranges::transform(list.items(), grpo.advantages.weights.begin(), [](S one) { return one.number_in(-1e6, 1e6); });
  if (std::ranges::count(grpo.advantages.weights, 0.0) == std::ssize(grpo.rewards))
    list.reject("has no weight other than 0, so nothing would be learned; change it");
}

void read_pattern(const Setting& pattern, RewardOptions& reward) {
  reward.pattern = pattern.text();
  const Json document = Json::Object{{"Regex", reward.pattern}};
  try {
    const tokenizer::Pattern compiled(JsonField(document, ""));
  } catch (const InputError& error) {
    const std::string& problem = error.diagnostic().problem;
    pattern.reject(problem.substr(problem.find("cannot")) + "; rewrite the expression");
  }
}

void read_reward_options(const Setting& mapping, GrpoOptions& grpo) {
  for (const Setting& options : mapping.members()) {
    const auto* kind = std::ranges::find(kBuiltIn, options.key, [](const auto& one) { return one.first; });
    if (kind == std::end(kBuiltIn) || std::ranges::count(grpo.rewards, options.key, &RewardOptions::name) == 0)
      options.reject("is not a built-in reward of `reward_funcs`; write options as in `regex: {pattern: x}`");
    for (RewardOptions& reward : grpo.rewards) {
      if (reward.name != options.key) continue;
      for (const Setting& option : options.members()) {
        if (std::ranges::count(split_words(kind->second), option.key) == 0)
          option.reject_as_unknown(split_words(kind->second));
        if (option.key == "column") reward.column = option.text();
        if (option.key == "pattern") read_pattern(option, reward);
        if (option.key == "target") reward.target = option.integer_in(0, 1 << 24);
      }
    }
  }
}

void read_tools(const Setting& list, GrpoOptions& grpo) {
  grpo.tools = function_names(list);
  for (const std::string& name : grpo.tools) {
    if (name.find('.') == std::string::npos) list.reject(fmt::format("has `{}`; write it as `module.function`", name));
  }
}

void read_rollout_function(const Setting& setting, GrpoOptions& grpo) {
  grpo.rollout_function = setting.text();
  if (grpo.rollout_function.find('.') == std::string::npos) setting.reject("must be `module.function`; write it so");
  if (!grpo.tools.empty()) setting.reject("does not go with `tools`; remove those, and call them in the function");
}

void read_scaling(const Setting& setting, GrpoOptions& grpo) {
  using Scaling = AdvantageOptions::Scaling;
  const bool is_word = std::ranges::count(split_words(kScalings), setting.scalar) > 0;
  grpo.advantages.scaling =
      is_word ? named_in<Scaling>(kScalings, setting) : (setting.boolean() ? Scaling::Group : Scaling::None);
}

void read_loss(const Setting& setting, GrpoOptions& grpo) {
  grpo.policy.loss = named_in<PolicyOptions::Loss>(kLosses, setting);
  grpo.policy.has_sequence_ratios = grpo.policy.loss == PolicyOptions::Loss::Luspo;
  if (grpo.policy.loss == PolicyOptions::Loss::Cispo) grpo.policy.epsilon_high = 5;
}

void read_epsilon(const Setting& setting, GrpoOptions& grpo) {
  grpo.policy.epsilon = setting.number();
  if (grpo.policy.loss != PolicyOptions::Loss::Cispo) grpo.policy.epsilon_high = setting.number();
}

void read_epsilon_high(const Setting& setting, GrpoOptions& grpo) {
  grpo.policy.epsilon_high = setting.number();
  if (grpo.policy.loss == PolicyOptions::Loss::Cispo && grpo.policy.epsilon_high < 1)
    setting.reject("is the cap on a ratio in `cispo`, and below 1 it caps every token; remove it, for 5");
}

void read_level(const Setting& setting, GrpoOptions& grpo) {
  grpo.policy.has_sequence_ratios = setting.text() == "sequence";
  if (grpo.policy.loss == PolicyOptions::Loss::Luspo && !grpo.policy.has_sequence_ratios)
    setting.reject("is `token`, but `luspo` is a loss on sequences; remove it");
}

// clang-format off
/// Those that change the result. A later row may refine what an earlier one has read.
constexpr KeyOf<GrpoOptions> kRecordedKeys[] = {
  {"reward_funcs", kTexts, "required", "[Built-in rewards](grpo.md#rewards), or Python functions as `module.function`", read_rewards},
  {"reward_weights", kList, "1 each", "A weight for each of them", read_weights},
  {"reward_options", kMapping, "", "The options of built-in rewards: `{regex: {pattern: x}}`", read_reward_options},
  {"num_generations", whole(2, kMostCompletions), "8", "Completions for each prompt",
   [](S s, G g) { g.group_size = s.integer(); }},
  {"generation_batch_size", whole(2, kMostCompletions), "those of a step", "Completions that are sampled together, for one step or several",
   [](S s, G g) { g.batch_size = s.integer(); }},
  {"num_iterations", whole(1, 1000), "1", "How often each completion is trained on",
   [](S s, G g) { g.iterations = s.integer(); }},
  {"max_completion_length", whole(1, 1 << 20), "256", "The most tokens in a completion, the results of tools included",
   [](S s, G g) { g.policy.longest_completion = s.integer(); }},
  {"mask_truncated_completions", kFlag, "false", "Do not train on completions that were cut there",
   [](S s, G g) { g.masks_truncated = s.boolean(); }},
  {"temperature", number(0.01, 100), "1", "Divides the logits, in sampling and in the loss",
   [](S s, G g) { g.sampling.temperature = g.policy.temperature = s.number(); }},
  {"top_k", whole(-1, 1 << 24), "0", "Sample among so many likeliest tokens; 0 for all",
   [](S s, G g) { g.sampling.top_k = std::max<int64_t>(0, s.integer()); }},
  {"top_p", number(0, 1), "1", "Sample among the likeliest tokens that have this much probability",
   [](S s, G g) { g.sampling.top_p = s.number(); }},
  {"min_p", number(0, 1), "0", "Sample among the tokens with at least this share of the largest probability",
   [](S s, G g) { g.sampling.min_p = s.number(); }},
  {"repetition_penalty", number(0.01, 100), "1", "Above 1, sampling avoids the tokens that the text has",
   [](S s, G g) { g.sampling.repetition_penalty = s.number(); }},
  {"scale_rewards", kFlag.or_words(kScalings), "group", "Whose deviation divides the [advantages](grpo.md#the-loss): the `group`'s, the `batch`'s, or `none`", read_scaling},
  {"multi_objective_aggregation", word("sum_then_normalize normalize_then_sum"), "by `rl`", "`sum_then_normalize`, or GDPO's `normalize_then_sum`",
   [](S s, G g) { g.advantages.normalizes_each = s.text() == "normalize_then_sum"; }},
  {"loss_type", word(kLosses), "dapo", "The [loss](grpo.md#the-loss): `dapo`, `grpo`, `bnpo`, `dr_grpo`, `cispo`, `sapo`, `vespo` or `luspo`", read_loss},
  {"importance_sampling_level", word("token sequence"), "token", "Whether each `token` has a ratio, or as in GSPO each `sequence`", read_level},
  {"epsilon", number(0, 1), "0.2", "Ratios are clipped this far below 1", read_epsilon},
  {"epsilon_high", number(0, 1e6), "as `epsilon`", "And this far above it; for `cispo`, the cap itself, by default 5", read_epsilon_high},
  {"delta", number(1, 1e6), "", "Caps the ratio that is not clipped",
   [](S s, G g) { g.policy.delta = s.number(); }},
  {"beta", number(0, 1e6), "`rl_beta`, or else 0", "The weight of the divergence from the model that the run starts with",
   [](S s, G g) { g.policy.beta = s.number(); }},
  {"use_bias_correction_kl", kFlag, "false", "Multiply that divergence by the ratio",
   [](S s, G g) { g.policy.weighs_kl_by_ratio = s.boolean(); }},
  {"off_policy_mask_threshold", number(0, 1e6), "", "Leave out bad completions whose mean log-probability has fallen by more than this",
   [](S s, G g) { g.policy.off_policy_threshold = s.number(); }},
  {"tools", kTexts, "", "Python functions that the model may [call](grpo.md#tools)", read_tools},
  {"max_tool_calling_iterations", whole(0, 1000), "1000", "The most rounds of calls in a completion",
   [](S s, G g) { g.most_tool_turns = s.integer(); }},
  {"rollout_func", kText, "", "A Python function that plays [whole episodes](grpo.md#episodes-of-your-own), as `module.function`", read_rollout_function},
  {"teacher_weight", number(1e-6, 1e6), "1", "The weight of the teacher beside the rewards",
   [](S s, G g) { g.policy.teacher_weight = s.number(); }},
};

constexpr KeyOf<GrpoOptions> kFreeKeys[] = {
  {"teacher_model", kText, "", "A model to [distil](grpo.md#distillation), as a folder or a Hub name",
   [](S s, G g) { g.teacher = expand_home(s.text()); }},
  {"num_generations_eval", whole(1, kMostCompletions), "as `num_generations`", "Completions for each evaluation prompt",
   [](S s, G g) { g.eval_group_size = s.integer(); }},
  {"reward_timeout", number(0.01, 1e6), "600", "Seconds that a reward may take for a batch, the tools for a round, or `rollout_func` between two calls of the model",
   [](S s, G g) { g.function_seconds = s.number(); }},
  {"log_completions", kFlag, "false", "Show some completions with each log entry",
   [](S s, G g) { g.shown_completions = s.boolean() ? 2 : 0; }},
  {"num_completions_to_print", whole(0, kMostCompletions), "2", "How many",
   [](S s, G g) { if (g.shown_completions > 0) g.shown_completions = s.integer(); }},
};
// clang-format on

struct ForeignKeys {
  KeyTreatment treatment;
  std::string_view reason;
  std::string_view names;  ///< Separated by spaces.
};

constexpr ForeignKeys kForeignKeys[] = {
    {KeyTreatment::Noted, "Burnish samples with the weights that it trains, so there is nothing to serve or correct",
     "use_vllm vllm_mode vllm_server_host vllm_server_port vllm_server_timeout vllm_enable_sleep_mode "
     "vllm_gpu_memory_utilization vllm_tensor_parallel_size vllm_sync_interval vllm_lora_sync "
     "vllm_importance_sampling_correction vllm_importance_sampling_mode vllm_importance_sampling_cap"},
    {KeyTreatment::Noted,
     "sampling, rewards and updates take turns, and completions without an advantage skip backward",
     "use_data_producer async_prefetch prefetch_depth streaming_partial_batch streaming_min_groups reward_num_workers "
     "skip_zero_advantage_batches"},
    {KeyTreatment::Noted, "Burnish uses its own kernels", "use_liger_loss"},
    {KeyTreatment::Noted, "these only tune what Burnish refuses",
     "ref_model_mixup_alpha ref_model_sync_steps replay_recompute_logps reroll_max_groups"},
    {KeyTreatment::Refused, "the reference stays the model that the run starts with", "sync_ref_model"},
    {KeyTreatment::Refused, "Burnish logs the entropy, but no loss of its depends on it",
     "entropy_coef use_adaptive_entropy top_entropy_quantile"},
    {KeyTreatment::Refused, "each batch is new, and comes from Burnish's own sampler, with `tools` or `rollout_func`",
     "environment_factory replay_buffer_size reroll_start_fraction vllm_guided_decoding_regex"},
    {KeyTreatment::Refused, "sampling has the keys above, and the template those at the top level",
     "generation_kwargs chat_template_kwargs"},
    {KeyTreatment::Refused, "`generation_batch_size` says the same", "steps_per_generation"},
};

/// Whether a refused key has the value at which it changes nothing.
bool is_neutral(const Setting& setting) {
  const bool is_a_share = setting.key == "top_entropy_quantile" || setting.key == "reroll_start_fraction";
  const Json value = setting.json();
  return setting.is_off() || value == Json(is_a_share ? 1 : 0) || value == Json(is_a_share ? 1.0 : 0.0);
}

void check_foreign_keys(const Setting& trl, Notes& notes) {
  Faults faults;
  for (const auto& [treatment, reason, names] : kForeignKeys) {
    for (const std::string_view name : split_words(names)) {
      const Setting* setting = trl.find(name);
      if (setting == nullptr || setting->is_off()) continue;
      if (treatment == KeyTreatment::Noted) notes.add(setting->path, reason);
      if (treatment == KeyTreatment::Noted || is_neutral(*setting)) continue;
      const std::string problem = fmt::format("is not supported: {}; remove it", reason);
      faults.passes([&] { setting->reject(problem); });
    }
  }
  faults.passes([&] { refuse_other_members(trl, trl_key_facts()); });
  faults.refuse_any();
}

void note_idle_keys(const Setting& trl, const GrpoOptions& grpo, Notes& notes) {
  using enum PolicyOptions::Loss;
  const auto note = [&](std::string_view names, std::string_view reason) {
    for (const std::string_view name : split_words(names)) {
      if (const Setting* setting = trl.find(name)) notes.add(setting->path, reason);
    }
  };
  if (grpo.advantages.normalizes_each) note("scale_rewards", "GDPO has its own scaling");
  if (grpo.policy.loss == Cispo) note("epsilon delta", "`cispo` has only the cap `epsilon_high`");
  if (grpo.policy.loss == Sapo || grpo.policy.loss == Vespo)
    note("epsilon epsilon_high delta", "this loss clips nothing");
}

void check_signals(const Setting& trl, const GrpoOptions& grpo) {
  if (grpo.rewards.empty() && grpo.teacher.empty())
    trl.reject("has no `reward_funcs`; add some, as in `reward_funcs: [exact_match]`, or a `teacher_model`");
  if (const Setting* weight = trl.find("teacher_weight"); weight != nullptr && grpo.teacher.empty())
    weight->reject("needs `teacher_model`; set that, or remove it");
  for (const RewardOptions& reward : grpo.rewards) {
    if (reward.name == "regex" && reward.pattern.empty())
      trl.find("reward_funcs")->reject("has `regex` without a pattern; add `reward_options: {regex: {pattern: x}}`");
  }
}

}  // namespace

std::vector<KeyFacts> trl_key_facts() {
  std::vector<KeyFacts> facts = facts_of<kRecordedKeys>();
  std::ranges::copy(facts_of<kFreeKeys>(), std::back_inserter(facts));
  for (const auto& [treatment, reason, names] : kForeignKeys) {
    for (const std::string_view name : split_words(names))
      facts.push_back({{.name = name, .treatment = treatment, .text = reason}, kAny});
  }
  return facts;
}

void read_grpo(RunConfig& config, Notes& notes) {
  const Setting* trl = config.settings.find("trl");
  const bool has_keys = trl != nullptr && !trl->is_off();
  const bool goes_by_reward = config.saving.best_metric == "reward";
  if (!config.preference.is_online()) {
    if (has_keys) trl->reject("counts only with `rl: grpo` or `rl: gdpo`; set one, or remove it");
    if (goes_by_reward) config.settings.find("metric_for_best_model")->reject("needs `rl: grpo`; remove it");
    return;
  }
  if (!has_keys)
    config.settings.find("rl")->reject("needs rewards; add them, as in `trl: {reward_funcs: [exact_match]}`");
  check_foreign_keys(*trl, notes);

  GrpoOptions& grpo = config.grpo;
  grpo.advantages.normalizes_each = config.settings.find("rl")->text() == "gdpo";
  grpo.policy.beta = config.preference.beta;
  grpo.policy.micro_batch_size = config.batch.micro_batch_size;
  apply_keys(kFreeKeys, *trl, grpo);
  grpo.policy.teacher_weight = grpo.teacher.empty() ? 0 : 1;
  apply_keys(kRecordedKeys, *trl, grpo);
  check_signals(*trl, grpo);
  note_idle_keys(*trl, grpo, notes);
  config.preference.beta = grpo.policy.beta;
  if (goes_by_reward && grpo.rewards.empty())
    config.settings.find("metric_for_best_model")->reject("needs `reward_funcs`; remove it");
  if (config.settings.find("metric_for_best_model") == nullptr && !grpo.rewards.empty())
    config.saving.best_metric = "reward";
  if (config.ranks.sharding.shards_weights()) {
    config.ranks.sharding.stage = 2;
    notes.add("ZeRO stage 3", "each rank samples with the whole model, so this runs as stage 2, with the same result");
  }
}

Json recorded_trl_keys(const RunConfig& config) {
  if (!config.preference.is_online()) return {};
  Json keys;
  for (const KeyFacts& key : kRecordedKeys) {
    if (const Setting* setting = config.settings.find("trl")->find(key.description.name))
      keys.set(setting->key, setting->json());
  }
  if (config.grpo.advantages.normalizes_each) keys.set("multi_objective_aggregation", "normalize_then_sum");
  if (!config.grpo.teacher.empty()) keys.set("teacher_weight", config.grpo.policy.teacher_weight);
  return keys;
}

void CompletionCounts::check(const RunConfig& config) const {
  const Setting* given = config.settings.find("trl")->find("generation_batch_size");
  const int64_t group = config.grpo.group_size;
  if (in_batch % in_step != 0)
    given->reject(fmt::format("must be a multiple of the {} completions of a step; change it", in_step));
  if (in_batch % group != 0 && given != nullptr)
    given->reject(fmt::format("must be a multiple of `num_generations`, which is {}; change it", group));
  if (in_batch % group != 0 || in_batch > kMostCompletions) {
    refuse(
        "{}: a step has {} completions, but needs whole groups of {}, and at most {} in all; make `micro_batch_size` "
        "times `gradient_accumulation_steps` a multiple of `trl.num_generations`",
        config.place_of("micro_batch_size"), in_step, group, kMostCompletions);
  }
}

}  // namespace burnish
