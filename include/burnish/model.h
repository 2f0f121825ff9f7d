// A model in the caller's own hands, to be trained by `fit` or by a loop of the caller's. docs/python.md describes the
// same from Python.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "burnish/commands.h"
#include "burnish/config.h"
#include "burnish/error.h"
#include "burnish/generation.h"
#include "burnish/observer.h"
#include "burnish/tokenizer.h"

namespace burnish {

struct Array {
  std::vector<int64_t> shape;
  std::vector<float> values;  ///< The last dimension runs fastest.
};

/// What an adapter was trained on.
struct AdapterOrigin {
  std::string base_model;
  std::string revision;       ///< May be empty.
  std::optional<int> bits{};  ///< To which training quantised the base, or 0. Only Burnish's adapters say so.
};

/// Nothing if the folder holds no adapter.
std::optional<AdapterOrigin> origin_of_adapter(const std::filesystem::path& folder);

/// What a call of `generate_all` may ask for beside its AnswerOptions.
struct GenerationExtras {
  bool adapter_off = false;            ///< Refused if the adapter trains rows or matrices of the base too.
  std::vector<int32_t> stop_tokens{};  ///< Beside those of the model and its template.
  std::optional<uint64_t> seed{};      ///< With one, the draws do not depend on earlier calls.
  /// Hears each token of each answer, with the text that it settles. It returns false to stop them all.
  std::function<bool(size_t prompt, int32_t token, std::string_view text)> listener{};
  std::vector<std::vector<PreparedImage>> images{};  ///< Each prompt's, if any has some.
};

/// On one device, and for one thread at a time. No text may be longer than `sequence_len`. The first image loads
/// the model again, with its vision tower.
class Model {
 public:
  enum class Use : uint8_t {
    Inference,  ///< The config's result, as `burnish inference` chooses it.
    Training,   ///< What `burnish train` starts with: the config's adapter, or without `adapter` the whole model.
    Frozen,     ///< `base_model` and any `lora_model_dir`, whatever `output_dir` holds.
  };

  /// Checks the config and fetches the files. The device's memory is taken when it is first needed. The observer must
  /// outlive this.
  Model(const ConfigSource& source, Use use, Observer& observer);
  ~Model();

  /// Where the base model lies, in the cache if it is from the Hub.
  std::filesystem::path base_folder() const;
  bool has_adapter() const;
  /// Whether it is a whole model that the config has trained, in place of `base_model`.
  bool is_whole_result() const;
  int64_t trainable_parameters() const;
  int64_t base_parameters() const;
  int64_t sequence_len() const;

  /// Runs `train` on this model, from its weights as they are and with a fresh optimizer. `settings` are laid over its
  /// config, and may not describe the model. Afterwards it is the result, or the checkpoint of a run that was stopped.
  /// If training fails, the weights are as they were. If only saving fails, they are the trained ones.
  ///
  /// When the observer hears of a step or an evaluation, it may generate from the model, score with it, read its
  /// parameters and save it. None of that changes the run.
  ///
  /// A `chat_template` replaces the model's, for this run and for all that is saved after it.
  TrainResult fit(std::span<const Override> settings, Observer& observer,
                  std::optional<std::string_view> chat_template = {});

  /// The mean next-token loss over the trained tokens of all the samples.
  double loss(std::span<const LabelledTokens> samples);
  /// The same in training, with dropout and noise. It adds `scale` times its gradient to those that are there.
  double loss_and_backward(std::span<const LabelledTokens> samples, double scale = 1);

  /// For a loop that trains on rows which `tokenizer` has encoded. From now on, that tokenizer and all that this model
  /// saves write the prompts of most of those rows.
  void adopt_prompts_of(ModelTokenizer& tokenizer);
  /// The other way round: after `fit`, has a tokenizer of this model write the prompts of that run.
  void share_prompts_with(ModelTokenizer& tokenizer);

  /// Clips the gradients, updates with AdamW, clears them, and returns their norm before clipping. If that is not
  /// finite, it makes no update, and gives a notice.
  double step(double learning_rate);
  void zero_gradients();

  /// What is trained, by the names and shapes that PEFT or transformers saves.
  std::vector<std::string> parameter_names();
  Array parameter(std::string_view name);
  Array gradient(std::string_view name);

  /// [tokens, vocabulary].
  Array logits(std::span<const int32_t> tokens, std::span<const PreparedImage> images = {});

  /// `listener` hears each token's new text, and returns false to stop.
  Answer generate(std::span<const int32_t> prompt, const AnswerOptions& options,
                  const std::function<bool(std::string_view)>& listener = {});

  /// The answers to many prompts, computed together. Each draws as if `generate` had been called for them in turn.
  std::vector<Answer> generate_all(std::span<const std::vector<int32_t>> prompts, const AnswerOptions& options,
                                   const GenerationExtras& extras = {});

  /// Writes the adapter or the whole model, and the tokenizer, as `train` does. Other weights in the folder move aside,
  /// unless they are this object's own last save there. A model that is not being trained can be saved if it has an
  /// adapter, or is a result of full fine-tuning.
  void save(const std::filesystem::path& folder);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace burnish
