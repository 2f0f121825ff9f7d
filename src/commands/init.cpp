// Each choice is tried on the config's own text, with the code that training runs.
#include "burnish/init.h"

#include <algorithm>
#include <bit>

#include "burnish/commands.h"
#include "burnish/display.h"
#include "config/draft.h"
#include "config/yaml.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "data/duplicates.h"
#include "data/files/file_names.h"
#include "data/suggestion.h"
#include "io/notices.h"
#include "platform/saving.h"
#include "results/model_source.h"
#include "session/run_data.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr int kModelGroup = 0;
constexpr int kDataGroup = Draft::kDataGroup;
constexpr int kAdapterGroup = 2;
constexpr int kStepGroup = 3;

constexpr int64_t kLongestSample = 32768;
constexpr int64_t kLengthGrain = 64;

/// Passes progress on. The notices of a trial describe a config that may never be written, so they are dropped.
class DraftObserver final : public Observer {
 public:
  explicit DraftObserver(Observer& observer) : observer_(observer) {}

  void on_status(std::string_view text) override { observer_.on_status(text); }
  void on_download(const DownloadReport& report) override { observer_.on_download(report); }

 private:
  Observer& observer_;
};

std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' '; }, ' ');
  return text;
}

/// A column's name in braces, quoted for a shell.
std::string shell_field(std::string_view column) {
  std::string word = "'{";
  for (const char letter : column) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "}'";
}

class ConfigDrafter {
 public:
  ConfigDrafter(const InitOptions& options, Observer& observer)
      : observer_(observer), quiet_(observer), draft_(options.settings) {
    draft_.set(kModelGroup, "base_model", options.model);
    draft_.set(kModelGroup, "output_dir", "outputs/" + options.file.stem().string());
    draft_.set(kDataGroup, "datasets.0.path", options.data);
    if (names_columns()) draft_.set(kDataGroup, "datasets.0.type", "columns");
  }

  std::string choose() {
    const RunConfig start = config();
    const ModelConfig model = read_model_config(find_model(start, quiet_).folder(), start.model_changes);
    const int64_t longest = std::min(model.max_positions, kLongestSample);
    draft_.set(kDataGroup, "sequence_len", std::to_string(longest));
    choose_adapter(!model.quantized.empty(), "The model comes quantised");
    choose_format(model.multimodal);
    const Dataset samples = load_samples();
    repeats_ = std::ssize(find_duplicates(samples));
    lengths_ = samples.lengths();
    std::ranges::sort(lengths_);

    // A few very long samples would cost every step its speed, since the plan is for the longest.
    choose_length(lengths_.back() > 2 * length_at(99) ? 99 : 100, longest);
    PlanResult result = try_plan();
    if (!result.fits && model.quantized.empty() && !draft_.is_given("adapter")) {
      if (model.decoder.has_experts() && !model.mxfp4)
        draft_.set(kAdapterGroup, "quantize_moe_experts", "true", "The experts are most of the model");
      choose_adapter(true, fmt::format("Without 4-bit weights it needs {}", format_bytes(result.peak_bytes)));
      result = try_plan();
    }
    for (const int percent : {95, 90, 75, 50}) {
      if (result.fits) break;
      choose_length(percent, longest);
      result = try_plan();
    }
    if (!result.fits) {
      refuse("this needs at least {} on {}, but the limit is {}; choose a smaller model, or a larger device",
             format_bytes(result.peak_bytes), result.device, format_bytes(result.limit_bytes));
    }
    return fmt::format("# Planned for {}: {} of {}, {}.\n# `burnish keys` lists the other settings.\n{}", result.device,
                       format_bytes(result.peak_bytes), format_bytes(result.limit_bytes), result.recomputation,
                       draft_.text());
  }

  /// Of the chosen config. This also leaves its samples in the cache.
  std::string audit() { return load(read_run_config(source(), notices_to(observer_)), observer_).audit; }

 private:
  bool names_columns() const { return draft_.is_given("datasets.0.user") || draft_.is_given("datasets.0.assistant"); }
  ConfigSource source() const { return {.file = kDraftPlace, .text = draft_.text()}; }
  RunConfig config() { return read_run_config(source(), notices_to(quiet_)); }
  PlanResult try_plan() { return plan(source(), quiet_); }

  static RunData load(const RunConfig& config, Observer& observer) {
    ModelSource source(config, Purpose::Train, observer);
    return load_run_data(source.config(), source, source.read_model(), observer);
  }

  /// Sets the method and the data set's `type` by the columns of its first rows.
  void choose_format(bool sees_images) {
    if (draft_.is_given("datasets.0.type") || names_columns()) return;
    const RunConfig start = config();
    const DatasetOptions& dataset = start.datasets.front();
    const auto [rl, keys, unused, example] =
        suggest_format(dataset, hub_settings_for(quiet_), !draft_.is_unset("rl"), sees_images);
    if (start.preference.is_on() && rl.empty()) return;
    if (!rl.empty()) {
      draft_.set(
          kDataGroup, "rl", std::string(rl),
          rl == "dpo" ? "The rows have a chosen and a rejected answer" : "The rows have an answer and its label");
    }
    for (const auto& [key, value] : keys) {
      const bool says_unused = key == "type" && !unused.empty();
      draft_.set(kDataGroup, "datasets.0." + key, value, says_unused ? "Not read: " + on_one_line(listed(unused)) : "");
    }
    if (!keys.empty() || unused.empty()) return;
    refuse(
        "{}: its columns' names ({}) do not say which is the question and which the answer; name them in braces, as in "
        "--datasets.0.user {} --datasets.0.assistant {}",
        dataset.path.string(), listed(unused), shell_field(example.first), shell_field(example.second));
  }

  Dataset load_samples() {
    try {
      return load(config(), quiet_).samples;
    } catch (const InputError&) {
      observer_.on_notice(
          "`init` takes a key as an option, such as --chat-template NAME or --datasets.0.encoding NAME");
      throw;
    }
  }

  int64_t length_at(int percent) const { return lengths_[ceil_div(std::ssize(lengths_) * percent, 100) - 1]; }

  void choose_adapter(bool in_four_bits, const std::string& reason) {
    if (draft_.is_unset("adapter")) return;
    draft_.set(kAdapterGroup, "adapter", in_four_bits ? "qlora" : "lora", in_four_bits ? reason : "");
    draft_.set(kAdapterGroup, "lora_r", "16", "A higher rank learns more, in more memory");
    draft_.set(kAdapterGroup, "lora_alpha", "32");
    if (!draft_.is_given("lora_target_modules")) draft_.set(kAdapterGroup, "lora_target_linear", "true");
  }

  /// Keeps at least that share of the samples, and sets what depends on their number.
  void choose_length(int percent, int64_t longest) {
    const int64_t length = std::min(round_up(length_at(percent), kLengthGrain), longest);
    const int64_t kept = std::ranges::upper_bound(lengths_, length) - lengths_.begin();
    const int64_t dropped = std::ssize(lengths_) - kept;
    draft_.set(kDataGroup, "sequence_len", std::to_string(length),
               dropped == 0 ? fmt::format("The longest of {} samples has {} tokens", kept, lengths_.back())
                            : fmt::format("Drops {} of {} samples; the longest has {} tokens", dropped, lengths_.size(),
                                          lengths_.back()));
    choose_steps(draft_.is_given("sequence_len") ? std::ssize(lengths_) : kept);
  }

  void choose_steps(int64_t samples) {
    if (!draft_.is_given("test_datasets")) {
      const int64_t distinct = samples - repeats_;
      const int64_t held_out = distinct < 40 ? 0 : std::min<int64_t>(distinct / 20, 500);
      draft_.set(kDataGroup, "val_set_size", std::to_string(held_out),
                 held_out == 0 ? "Too few different samples to hold any out" : "Samples held out for evaluation");
    }
    const auto batch = std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(samples / 16, 1, 16)));
    draft_.set(kStepGroup, "micro_batch_size", std::to_string(batch),
               "Samples in a step; it need not fit in memory at once");
    draft_.set(kStepGroup, "num_epochs", samples < 1000 ? "3" : (samples < 10000 ? "2" : "1"));
    if (config().preference.is_online()) {
      draft_.set(kStepGroup, "learning_rate", draft_.is_unset("adapter") ? "1e-6" : "1e-5",
                 "A usual start, not tuned for this task");
    } else {
      draft_.set(kStepGroup, "learning_rate", "auto", "A short search before step 1 chooses it");
    }
    if (!draft_.is_given("warmup_steps")) draft_.set(kStepGroup, "warmup_ratio", "0.05");
  }

  Observer& observer_;
  DraftObserver quiet_;
  Draft draft_;
  std::vector<int64_t> lengths_;  ///< Sorted.
  int64_t repeats_ = 0;
};

}  // namespace

std::string init(const InitOptions& options, Observer& observer) {
  if (options.model.empty() || options.data.empty() || !options.file.has_filename())
    refuse("the model, the data and the config's file each need a name");
  if (std::error_code missing; fs::exists(fs::symlink_status(options.file, missing)))
    refuse("{}: is there already; remove it, or name another file with --output", options.file.string());
  ConfigDrafter drafter(options, observer);
  std::string text = drafter.choose();
  observer.on_status(drafter.audit());
  save_file(options.file, text);
  return text;
}

}  // namespace burnish
