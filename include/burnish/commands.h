// One function for each command. Each throws an InputError for a fault in the user's input, and an Error for any other.
// None prints or exits. docs/commands.md describes what they do.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "burnish/config.h"
#include "burnish/error.h"
#include "burnish/observer.h"

namespace burnish {

std::string_view version();

struct TrainResult {
  std::filesystem::path output_dir;
  int64_t steps = 0;
  double seconds = 0;
  bool interrupted = false;          ///< The observer stopped the run, so there is no final result.
  std::filesystem::path checkpoint;  ///< The last that the run saved or resumed, if any.
  bool is_whole_model = false;       ///< What was trained is a whole model, not an adapter.
  int rank = 0;                      ///< Of this process. Only rank 0 saves, and tells its observer how the run goes.
  std::string hub_url{};             ///< Where the result was uploaded, if `hub_model_id` asked for that.
};

/// On one device, or as one rank if mpirun, srun or torchrun started this process.
TrainResult train(const ConfigSource& source, Observer& observer);

/// The same, but without a launcher it starts this program again, with the same arguments, for each other GPU. So the
/// program must come to this call again.
TrainResult train_on_all_devices(const ConfigSource& source, Observer& observer);

struct VerifyResult {
  struct Part {
    std::filesystem::path path;
    std::vector<std::string> problems;  ///< None if it is whole.
    bool has_hashes = false;            ///< If not, only the structure of its files could be checked.
  };
  std::vector<Part> parts;
  std::filesystem::path newest_checkpoint;  ///< The newest whole one in or beside the path, if there is any.
  bool is_unfinished = false;               ///< The path is an output folder whose last run has saved no result.
};

/// Checks a checkpoint, an adapter, a model, a safetensors file or an output folder, of Burnish or of another trainer.
VerifyResult verify(const std::filesystem::path& path);

struct PreprocessOptions {
  int64_t examples = 0;        ///< How many of the first samples to return as text.
  std::filesystem::path dump;  ///< If given, receives each kept sample as a JSON line.
};

/// A sample's text, cut wherever training starts or stops.
struct Example {
  struct Piece {
    std::string text;
    bool trained = false;
  };
  std::string origin;  ///< "file:line", and for preference data " (chosen)" or " (rejected)".
  std::vector<Piece> pieces;
};

struct PreprocessResult {
  std::string audit;  ///< What was kept and dropped, and why; then lengths, duplicates, packing and stop tokens.
  std::vector<Example> examples;
};

PreprocessResult preprocess(const ConfigSource& source, const PreprocessOptions& options, Observer& observer);

struct EvaluateOptions {
  bool base = false;  ///< Score the base model, rather than the config's result.
};

/// On the evaluation data, or on the training data if there is none.
Evaluation evaluate(const ConfigSource& source, Observer& observer, const EvaluateOptions& options = {});

struct PlanResult {
  struct Part {
    std::string name;
    int64_t bytes = 0;
  };
  std::string device;
  int64_t trainable_parameters = 0;
  std::vector<Part> parts;  ///< They add up to peak_bytes.
  int64_t peak_bytes = 0;
  int64_t limit_bytes = 0;
  bool fits = false;
  int64_t pass_tokens = 0;    ///< The most tokens that are computed at once.
  std::string recomputation;  ///< What is recomputed, offloaded and tiled.
  int64_t host_bytes = 0;     ///< Pinned host memory for offloaded activations, beside peak_bytes.
  int devices = 1;            ///< Each takes the memory above.
  int zero_stage = 0;         ///< 0 on one device.
  int64_t sent_bytes = 0;     ///< By each device in a step.
};

PlanResult plan(const ConfigSource& source, Observer& observer);

struct MergeResult {
  std::filesystem::path folder;
  int64_t changed_tensors = 0;
};

/// Writes the base model plus the config's adapter to that folder, or else to `output_dir`/merged. docs/results.md says
/// which adapter that is.
MergeResult merge_lora(const ConfigSource& source, Observer& observer,
                       const std::filesystem::path& folder_or_none = {});

struct BenchOptions {
  std::string shape;  ///< A name in bench/shapes.json.
  int64_t rank = 16;
  std::string targets = "all";  ///< Or "attention", "experts" for those and attention, or "full" for full fine-tuning.
  double dropout = 0;
  int64_t sequence_len = 2048;
  int64_t batch = 2;
  int64_t accumulate = 4;
  int64_t steps = 5;           ///< Timed.
  int64_t warm_up = 2;         ///< Steps before those.
  bool checkpointing = false;  ///< Recompute every layer, whether or not memory asks for it.
  bool nf4 = false;            ///< QLoRA.
  bool profile = false;
  /// Empty; "dpo", for which each sample is a pair of sequences of `sequence_len` tokens; or "grpo", for which a step
  /// gives each of `batch` prompts of that length `group` completions of `generate` tokens, and trains on them.
  std::string rl{};
  /// Any of the config keys `device`, `bf16`, `products`, `fp8`, `memory_limit`, `threads`, `optimizer` and
  /// `master_weights`.
  std::vector<Override> settings;
  bool mxfp4 = false;  ///< For gpt-oss's experts.
  /// Above 0, it times so many new tokens for each of `batch` texts, after prompts of `sequence_len`, instead of
  /// training. A `rank` of 0 then leaves the adapter out.
  int64_t generate = 0;
  int64_t group = 8;
  int64_t prompt = 0;  ///< With "dpo", both sequences start with a prompt of so many tokens, which is not trained.
  /// Each sample starts with so many pictures of 640 x 480, whose tokens come on top of `sequence_len`.
  int64_t images = 0;
  bool adapts_tower = false;
};

struct BenchResult {
  std::string shape;
  bool nf4 = false;
  bool fp8 = false;
  std::string products{};      ///< Their format, such as "bf16".
  bool checkpointing = false;  ///< Whether anything was recomputed.
  double tokens_per_second = 0;
  int64_t peak_bytes = 0;
  double first_step_seconds = 0;  ///< From the call to the end of the first step.
  double loss = 0;
  std::string device;
  std::string profile;                  ///< A table of time by op, if it was asked for.
  double prompt_tokens_per_second = 0;  ///< With `generate`, as is the next.
  /// The tokens a second if a step took only the time to read each weight and each cached key and value once, at the
  /// device's measured bandwidth.
  double bound_tokens_per_second = 0;
  double sampling_seconds = 0;  ///< With "grpo", the two parts of a step, and what it logged.
  double update_seconds = 0;
  std::vector<Metric> metrics{};
  double samples_per_second = 0;  ///< With `images`.
};

/// Times the real training step, or generation, on random weights and tokens.
BenchResult bench(const BenchOptions& options, Observer& observer);

/// Each on one line, with the fields that docs/commands.md lists.
std::string to_json(const Evaluation& evaluation);
std::string to_json(const PlanResult& result);
std::string to_json(const BenchResult& result);

}  // namespace burnish
