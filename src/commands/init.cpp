// Each choice is tried on the config's own text, with the code that training runs.
#include "burnish/init.h"

#include <algorithm>
#include <bit>

#include "burnish/commands.h"
#include "burnish/display.h"
#include "config/draft.h"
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

/// Stands for the file in messages about a draft.
constexpr std::string_view kDraftName = "<draft>";

/// Takes "<draft>:<line>: " out of a message, since the user never sees that text.
std::string without_places(std::string message) {
  for (size_t first = 0; (first = message.find(kDraftName)) != std::string::npos;) {
    const size_t end = message.find_first_not_of(":0123456789", first + kDraftName.size());
    const bool starts_clause = end != std::string::npos && message[end - 1] == ':';
    message.replace(first, end - first + (starts_clause ? 1 : 0), starts_clause ? "" : "the config");
  }
  return message;
}

/// Passes progress on. The notices of a trial describe a config that may never be written, so they are optional.
class DraftObserver final : public Observer {
 public:
  DraftObserver(Observer& observer, bool shows_notices) : observer_(observer), shows_notices_(shows_notices) {}

  void on_notice(std::string_view text) override {
    if (shows_notices_) observer_.on_notice(without_places(std::string(text)));
  }
  void on_status(std::string_view text) override { observer_.on_status(text); }
  void on_download(const DownloadReport& report) override { observer_.on_download(report); }

 private:
  Observer& observer_;
  bool shows_notices_;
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
  ConfigDrafter(const InitOptions& options, Observer& observer) : quiet_(observer, false), draft_(options.settings) {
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
    choose_format();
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
  std::string audit(Observer& observer) {
    return load(read_run_config(source(), notices_to(observer)), observer).audit;
  }

 private:
  bool names_columns() const { return draft_.is_given("datasets.0.user") || draft_.is_given("datasets.0.assistant"); }
  ConfigSource source() const { return {.file = kDraftName, .text = draft_.text()}; }
  RunConfig config() { return read_run_config(source(), notices_to(quiet_)); }
  PlanResult try_plan() { return plan(source(), quiet_); }

  static RunData load(const RunConfig& config, Observer& observer) {
    ModelSource source(config, Purpose::Train, observer);
    return load_run_data(source.config(), source.tokenizer(), source.read_model(), observer);
  }

  /// Sets the method and the data set's `type` by the columns of its first rows.
  void choose_format() {
    if (draft_.is_given("datasets.0.type") || names_columns()) return;
    const RunConfig start = config();
    const DatasetOptions& dataset = start.datasets.front();
    const auto [rl, keys, unused, example] = suggest_format(dataset, hub_settings_for(quiet_), !draft_.is_unset("rl"));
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
    } catch (const InputError& error) {
      refuse("{}\n`init` takes a key as an option, such as --chat-template NAME or --datasets.0.encoding NAME",
             error.what());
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
    const bool is_gentle = draft_.is_unset("adapter") || config().preference.is_on();
    draft_.set(kStepGroup, "learning_rate", is_gentle ? "2e-5" : "2e-4", "A usual start, not tuned for this data");
    if (!draft_.is_given("warmup_steps")) draft_.set(kStepGroup, "warmup_ratio", "0.05");
  }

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
  try {
    ConfigDrafter drafter(options, observer);
    std::string text = drafter.choose();
    DraftObserver notices(observer, true);
    observer.on_status(drafter.audit(notices));
    save_file(options.file, text);
    return text;
  } catch (const InputError& error) {
    Diagnostic diagnostic = error.diagnostic();
    if (diagnostic.place.starts_with(kDraftName)) diagnostic.place.clear();
    for (std::string* part : {&diagnostic.place, &diagnostic.problem, &diagnostic.remedy})
      *part = without_places(*part);
    throw InputError(std::move(diagnostic));
  }
}

}  // namespace burnish
