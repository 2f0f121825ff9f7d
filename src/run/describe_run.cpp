#include "run/describe_run.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "burnish/display.h"
#include "data/report.h"
#include "platform/files.h"
#include "results/inspection.h"
#include "run/rate_search.h"
#include "run/sample_text.h"

namespace burnish {
namespace {

/// A name on the Hub, or the last part of a path or glob.
std::string short_name(const std::filesystem::path& name) {
  const bool is_local =
      name.is_absolute() || path_exists(name) || name.string().find_first_of("*?[") != std::string::npos;
  return printable((is_local ? with_parent(std::filesystem::absolute(name)).filename() : name).string());
}

std::string describe_method(const RunConfig& config, const Lora& lora, const ModelSpec& spec) {
  std::string text = "Full fine-tuning";
  if (!config.is_full()) {
    std::set<int64_t> ranks;
    std::set<double> alphas;
    for (const Lora::Module& module : lora.modules) {
      ranks.insert(module.rank);
      alphas.insert(module.alpha);
    }
    text = fmt::format("{} of rank {} and alpha {} on {} projections{}", lora.dora ? "DoRA" : "LoRA",
                       fmt::join(ranks, "/"), fmt::join(alphas, "/"), lora.modules.size(),
                       spec.quantized.empty() ? "" : " of a quantised base");
  }
  return config.preference.is_on() ? fmt::format("{}, with {}", text, config.settings.find("rl")->scalar) : text;
}

std::string describe_tower(const PlannedRun& run) {
  const ModelSpec& spec = run.session.spec;
  const auto adapted = std::ranges::count_if(spec.adapters, &Site::is_of_tower, &AdapterSpec::site);
  const auto trained = std::ranges::count_if(spec.trained, &Site::is_of_tower, &ParameterId::first);
  std::string text = "Frozen";
  if (adapted > 0) text = fmt::format("Adapted on {} projections", adapted);
  if (trained > 0) text = fmt::format("Trained in {} tensors", trained);
  const ImageOptions& options = run.config.data.images;
  if (!options.size) return text;
  return fmt::format("{}; each image was first {} to {} x {}", text, options.keeps_shape ? "padded" : "stretched",
                     options.size->width, options.size->height);
}

std::string names_of(const std::vector<DatasetOptions>& datasets) {
  std::vector<std::string> names;
  names.reserve(datasets.size());
  for (const DatasetOptions& dataset : datasets) names.push_back(short_name(dataset.path));
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string describe_steps(const PlannedRun& run) {
  std::string text = fmt::format("{}, with {} of warm-up", run.timetable.total_steps,
                                 run.config.scheduler == "constant" ? 0 : run.timetable.warmup_steps);
  if (run.record.extensions.empty()) return text;
  return fmt::format("{}; extended from {}", text, JsonField(run.record.run, "")["settings"]["max_steps"].integer());
}

std::string describe_rate(const PlannedRun& run) {
  const std::optional<RateChoice>& choice = run.record.rate_choice;
  if (!choice) return fmt::format("{}, {}", run.config.learning_rate.value_or(0), run.config.scheduler);
  return fmt::format("{}, {}; chosen by a search ({})", choice->rate, run.config.scheduler,
                     printable(describe_trials(*choice)));
}

std::string describe_optimizer(const OptimizerOptions& options) {
  if (options.polora) return "PoLoRA";
  return fmt::format("{}AdamW, weight decay {}", options.eight_bit ? "8-bit " : "", options.weight_decay);
}

report::Table settings_of(const PlannedRun& run) {
  const RunConfig& config = run.config;
  const std::string_view unpacked = config.preference.is_online() ? "completions" : "samples";
  return {{"Method", describe_method(config, run.model.lora(), run.session.spec)},
          {"Trained parameters", std::to_string(trainable_count(run.session.spec))},
          {"Samples",
           fmt::format("{} for training and {} for evaluation", run.data.train.size(), run.data.validation.size())},
          {"Training tokens", std::to_string(run.data.train.tokens())},
          {"Sequence length", std::to_string(run.batch.sequence_len)},
          {"Batch", fmt::format("{} {} in a step", run.batch.micro_batch_size * run.batch.gradient_accumulation_steps,
                                run.batch.sample_packing ? "packed rows" : unpacked)},
          {"Steps", describe_steps(run)},
          {"Learning rate", describe_rate(run)},
          {"Optimizer", describe_optimizer(config.optimizer)},
          {"Seed", std::to_string(run.batch.seed)},
          {"Device", run.session.compute.description()}};
}

}  // namespace

report::RunView view_of(const PlannedRun& run) {
  const RunConfig& config = run.config;
  const TokenizerFiles& files = run.model.tokenizer();
  report::RunView view;
  view.title = short_name(config.output_dir);
  view.release = version();
  view.base_model = short_name(config.base_model);
  view.base_is_local = path_exists(config.base_model);
  view.is_adapter = !config.is_full();
  const ModelConfig& model = run.model.config();
  view.is_multimodal = model.multimodal;
  view.saw_images = run.record.result.find("images") != nullptr;
  view.base = {.bits = model.quantized.empty() ? config.quantization.bits : 0,
               .nested = config.quantization.nested,
               .has_config = !config.model_changes.empty(),
               .vocabulary = model.new_rows > 0 ? model.decoder.vocabulary : 0};
  view.data_names = names_of(config.datasets);
  view.settings = settings_of(run);
  if (model.decoder.tower) view.settings.emplace(view.settings.begin() + 1, "Vision tower", describe_tower(run));
  for (const auto& [name, bytes] :
       memory_parts(run.session.memory, run.session.spec, run.session.compute, run.session.budget))
    view.memory.push_back(
        {name, static_cast<double>(bytes) / static_cast<double>(run.session.budget.limit), format_bytes(bytes)});
  view.plan = run.session.description();
  view.total_steps = run.timetable.total_steps;
  view.quotes_data = config.report.samples > 0;
  if (!view.quotes_data) return view;

  std::vector<int32_t> stop_tokens = run.model.config().end_tokens;
  if (const auto eos = files.special_id("eos_token")) stop_tokens.push_back(*eos);
  view.audit = printable(run.audit);
  if (!config.preference.is_online())
    view.audit += '\n' + printable(report_on(run.data, run.batch, files.tokenizer(), stop_tokens));
  view.examples = first_examples(run.data.train, config.report.samples, config, files.tokenizer());
  for (Example& example : view.examples) {
    example.origin = printable(example.origin);
    for (Example::Piece& piece : example.pieces) piece.text = printable(piece.text);
  }
  return view;
}

}  // namespace burnish
