#include "burnish/model.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "commands/model/given_template.h"
#include "commands/model/model_saver.h"
#include "commands/push/push.h"
#include "config/keys.h"
#include "config/overrides.h"
#include "core/error.h"
#include "families/tensor_names.h"
#include "generate/answer_options.h"
#include "generate/continuation.h"
#include "images/processor.h"
#include "io/notices.h"
#include "results/choice.h"
#include "run/held_model.h"
#include "session/joined_images.h"
#include "session/unlearned_tokens.h"

namespace burnish {
namespace {

RunConfig config_for(const RunConfig& config, Model::Use use, Observer& observer) {
  return use == Model::Use::Inference ? with_result(config, Purpose::Ask, observer) : config;
}

/// The model would have to forget such a key after the run, and would then answer and save without it.
void refuse_if_models(std::string_view name) {
  const Key* key = find_key(name);
  if (key != nullptr && key->effect.is_models)
    refuse("`{}` describes the model; give it where the model is made", name);
}

/// Single data sets may have templates too.
void refuse_keys_of_model(std::span<const Override> settings, const std::string& place) {
  Setting given{.form = Setting::Form::Mapping};
  apply_overrides(settings, given, place);
  for (const Setting& setting : given.children) {
    refuse_if_models(setting.key);
    if (setting.key != "datasets") continue;
    for (const Setting& entry : setting.children) {
      for (const Setting& member : entry.children) {
        if (!member.is_unset() && member.scalar != "tokenizer_default") refuse_if_models(member.key);
      }
    }
  }
}

ConfigSource with_settings_of_run(ConfigSource source, std::span<const Override> settings) {
  for (const Override& setting : settings) {
    std::erase_if(source.overrides, [&](const Override& own) {
      return own.key == setting.key || own.key.starts_with(setting.key + '.');
    });
  }
  source.overrides.insert(source.overrides.end(), settings.begin(), settings.end());
  return source;
}

/// A run's settings are laid over the file as it was when the model was made.
ConfigSource with_text(ConfigSource source) {
  if (!source.text) source.text = read_config_file(source.file);
  return source;
}

int64_t longest_of(std::span<const Sample> samples) { return std::ranges::max(samples, {}, &Sample::length).length(); }

/// Gives each image the next run of placeholders.
OwnedImages place_images(std::span<const PreparedImage> images, std::span<const int32_t> ids) {
  const int32_t placeholder = images.front().placeholder;
  int64_t needed = 0;
  for (const PreparedImage& image : images) needed += image.tokens;
  const int64_t found = std::ranges::count(ids, placeholder);
  const auto source = std::make_shared<JoinedImages>();
  OwnedImages placed{.source = source};
  auto next = ids.begin();
  for (const PreparedImage& image : images) {
    const auto first = std::find(next, ids.end(), placeholder);
    if (found != needed || std::count(first, first + image.tokens, placeholder) != image.tokens) {
      refuse("the text's {} placeholders are not those of its images, which take {}; keep each image's tokens whole",
             found, needed);
    }
    next = first + image.tokens;
    placed.all.push_back(source->add(*image.content));
    placed.all.back().first = first - ids.begin();
  }
  return placed;
}

/// Samples, and what they point to beside the caller's ids.
struct PlacedSamples {
  std::vector<Sample> samples;
  std::deque<std::vector<int32_t>> labels;
  std::deque<OwnedImages> images;
};

}  // namespace

class Model::State {
 public:
  State(const ConfigSource& config_source, Use use, Observer& observer)
      : source(with_text(config_source)),
        notify(notices_to(observer)),
        given(read_run_config(source, notify)),
        held(config_for(given, use, observer), use == Use::Training ? Purpose::Train : Purpose::Ask, observer),
        saver(held, use == Use::Inference, notify) {
    if (use == Use::Inference) observer.on_status("Using " + model.source().description());
  }

  void require_training() const {
    if (!held.trains()) refuse("nothing in this model is trained; give it an adapter, or open it for full fine-tuning");
  }

  /// The trainer of the caller's own loop.
  Trainer& learner() {
    require_training();
    return held.own_session().trainer();
  }

  ModelSpec spec() const { return model.spec(DType::F32); }

  /// Of a text whose tokens have been checked. It makes room for them too.
  OwnedImages take_images(std::span<const PreparedImage> images, std::span<const int32_t> ids) {
    if (images.empty()) return {};
    if (preparation_.empty()) preparation_ = ImageProcessor::read(model.folder(), config.data.images).fingerprint();
    for (const PreparedImage& image : images) {
      if (image.preparation != preparation_)
        refuse("an image was prepared for another model; use this one's tokenizer");
    }
    OwnedImages placed = place_images(images, ids);
    held.make_room_for_image(std::ranges::max(images, {}, &PreparedImage::tokens).tokens);
    return placed;
  }

  PlacedSamples batch_of(std::span<const LabelledTokens> samples) {
    if (config.preference.is_on())
      refuse("{}: your own loop has the next-token loss; only `train` has `rl`", config.place_of("rl"));
    PlacedSamples batch;
    for (const auto& [ids, given_labels, given_images] : samples) {
      if (given_labels.size() != ids.size())
        refuse("a sample has {} `input_ids`, but {} `labels`", ids.size(), given_labels.size());
      check_tokens(ids);
      for (const int32_t label : given_labels) {
        if (label != kMaskedLabel) check_token(label);
      }
      std::vector<int32_t>& labels = batch.labels.emplace_back(given_labels);
      const OwnedImages& images = batch.images.emplace_back(take_images(given_images, ids));
      for (const PlacedImage& image : images.all)
        std::fill_n(labels.begin() + image.first, image.grid.tokens(), kMaskedLabel);
      batch.samples.push_back({ids, labels, 0, images.view()});
    }
    if (std::ranges::none_of(batch.samples, &Sample::trained_tokens))
      refuse("these {} samples have no trained token", samples.size());
    return batch;
  }

  /// Each token is looked at once.
  void check_targets(std::span<const Sample> samples) {
    std::set<int32_t> fresh;
    for (const Sample& sample : samples) {
      for (const int32_t label : sample.labels.subspan(1)) {
        if (label != kMaskedLabel && !known_targets_.contains(label)) fresh.insert(label);
      }
    }
    if (!fresh.empty()) refuse_unlearned_targets({fresh.begin(), fresh.end()}, model, config);
    known_targets_.merge(fresh);
  }

  void check_tokens(std::span<const int32_t> ids) const {
    if (ids.empty()) refuse("the text has no tokens");
    if (std::ssize(ids) > config.data.sequence_len)
      refuse("the text has {} tokens, but `sequence_len` is {}; raise it, or cut the text", ids.size(),
             config.data.sequence_len);
    for (const int32_t id : ids) check_token(id);
  }

  Array read(Session& session, std::string_view name, Tensor Parameter::* which) const {
    const ModelSpec& loaded = session.plan().spec;
    for (const Parameter& parameter : session.trainer().decoder().parameters().all()) {
      if (!parameter.gradient || saved_name(parameter, loaded, model.config()) != name) continue;
      return {stored_shape(loaded.decoder, parameter),
              in_peft_order(loaded.decoder, parameter, session.trainer().device().read(parameter.*which))};
    }
    refuse("no trained parameter is called `{}`", name);
  }

  ConfigSource source;
  Notify notify;
  const RunConfig given;
  HeldModel held;
  RunModel& model = held.model();
  const RunConfig& config = held.config();
  ModelSaver saver;
  int64_t backward_passes = 0;
  uint64_t answers = 0;

 private:
  void check_token(int32_t id) const {
    const int64_t vocabulary = model.config().decoder.vocabulary;
    if (id < 0 || id >= vocabulary) refuse("{} is no token of this model, which has {}", id, vocabulary);
  }

  std::set<int32_t> known_targets_;
  std::string preparation_;  ///< As in PreparedImage, once an image has come.
};

Model::Model(const ConfigSource& source, Use use, Observer& observer)
    : state_(std::make_unique<State>(source, use, observer)) {}

Model::~Model() = default;

std::filesystem::path Model::base_folder() const { return state_->model.folder(); }

bool Model::has_adapter() const { return !state_->model.lora().modules.empty(); }

bool Model::is_whole_result() const { return state_->config.base_model != state_->given.base_model; }

int64_t Model::trainable_parameters() const { return state_->held.trains() ? trainable_count(state_->spec()) : 0; }

int64_t Model::base_parameters() const {
  int64_t count = 0;
  for (const Parameter& parameter : list_parameters({.decoder = state_->model.config().decoder}))
    count += parameter.value.size();
  return count;
}

int64_t Model::sequence_len() const { return state_->config.data.sequence_len; }

TrainResult Model::fit(std::span<const Override> settings, Observer& observer,
                       std::optional<std::string_view> chat_template) {
  state_->require_training();
  if (state_->held.is_fitting()) refuse("`fit` is training this model already");
  refuse_keys_of_model(settings, state_->source.overrides_place);
  RunRanks processes(with_settings_of_run(state_->source, settings), observer, RunRanks::Starts::Nothing);
  const auto templates = chat_template ? std::optional(templates_of_text(*chat_template)) : std::nullopt;
  return train_and_push(processes, [&] { return state_->held.fit(processes, templates); });
}

double Model::loss(std::span<const LabelledTokens> samples) {
  const PlacedSamples batch = state_->batch_of(samples);
  return state_->held.session_for(longest_of(batch.samples)).trainer().evaluate(batch.samples).mean;
}

double Model::loss_and_backward(std::span<const LabelledTokens> samples, double scale) {
  if (!std::isfinite(scale)) refuse("`scale` must be finite, but is {}", scale);
  const PlacedSamples batch = state_->batch_of(samples);
  Trainer& trainer = state_->learner();
  state_->check_targets(batch.samples);
  const Loss result = trainer.add_gradients(batch.samples, ++state_->backward_passes, scale);
  state_->held.note_gradients(true);
  return result.mean;
}

void Model::adopt_prompts_of(ModelTokenizer& tokenizer) {
  if (auto prompting = tokenizer.adopt_prompts_of_rows()) state_->held.set_prompting(std::move(prompting));
}

void Model::share_prompts_with(ModelTokenizer& tokenizer) { tokenizer.adopt(state_->held.prompting()); }

double Model::step(double learning_rate) {
  if (!std::isfinite(learning_rate) || learning_rate < 0)
    refuse("`learning_rate` must be 0 or more, but is {}", learning_rate);
  if (!state_->held.has_gradients() && !state_->held.is_fitting())
    refuse("there are no gradients to step with; call `loss_and_backward` first");
  Trainer& trainer = state_->learner();
  const double norm = trainer.gradient_norm();
  if (std::isfinite(norm)) {
    trainer.optimizer().update(trainer.device(), learning_rate, norm);
    state_->held.note_update();
  }
  zero_gradients();
  if (!std::isfinite(norm)) state_->notify("a step is skipped, since its gradient is not finite");
  return norm;
}

void Model::zero_gradients() {
  state_->learner().zero_gradients();
  state_->held.note_gradients(false);
}

std::vector<std::string> Model::parameter_names() {
  std::vector<std::string> names;
  if (!state_->held.trains()) return names;
  const ModelSpec spec = state_->spec();
  for (const Parameter& one : list_parameters(spec)) {
    if (one.gradient) names.push_back(saved_name(one, spec, state_->model.config()));
  }
  return names;
}

Array Model::parameter(std::string_view name) {
  state_->require_training();
  return state_->read(state_->held.session_for(0), name, &Parameter::value);
}

Array Model::gradient(std::string_view name) {
  state_->require_training();
  return state_->read(state_->held.own_session(), name, &Parameter::gradient);
}

Array Model::logits(std::span<const int32_t> tokens, std::span<const PreparedImage> images) {
  state_->check_tokens(tokens);
  const OwnedImages placed = state_->take_images(images, tokens);
  const int64_t count = std::ssize(tokens);
  return {{count, state_->model.config().decoder.vocabulary},
          state_->held.session_for(count).trainer().logits(tokens, count, placed.view())};
}

Answer Model::generate(std::span<const int32_t> prompt, const AnswerOptions& options,
                       const std::function<bool(std::string_view)>& listener) {
  const std::vector<int32_t> ids(prompt.begin(), prompt.end());
  const auto hear = [&](size_t /*prompt*/, int32_t /*token*/, std::string_view text) {
    return !listener || listener(text);
  };
  return generate_all({&ids, 1}, options, {.listener = hear}).front();
}

std::vector<Answer> Model::generate_all(std::span<const std::vector<int32_t>> prompts, const AnswerOptions& options,
                                        const GenerationExtras& extras) {
  State& state = *state_;
  check_answer_options(options);
  if (prompts.empty()) return {};
  const int64_t sequence_len = state.config.data.sequence_len;
  for (const std::vector<int32_t>& prompt : prompts) state.check_tokens(prompt);
  const int64_t longest = std::ssize(std::ranges::max(prompts, {}, &std::vector<int32_t>::size));
  if (longest == sequence_len) refuse("the prompt fills `sequence_len`; raise it");
  const Lora& lora = state.model.lora();
  if (extras.adapter_off && !(lora.saved.empty() && lora.tokens.empty()))
    refuse(
        "this adapter trains the embedding or the head too, so it cannot be turned off; open the base as another "
        "model");
  std::vector<int32_t> stops = state.held.prompting()->stop_tokens(state.model.config());
  if (!extras.stop_tokens.empty()) state.check_tokens(extras.stop_tokens);
  stops.insert(stops.end(), extras.stop_tokens.begin(), extras.stop_tokens.end());
  if (!extras.images.empty() && extras.images.size() != prompts.size())
    refuse("there are images for {} prompts, but {} prompts", extras.images.size(), prompts.size());
  std::vector<OwnedImages> images(extras.images.size());
  for (size_t i = 0; i < images.size(); ++i) images[i] = state.take_images(extras.images[i], prompts[i]);
  GenerationDemand demand = demand_of(prompts, options.max_new_tokens, kMostTextsAtOnce, sequence_len, images);
  Session& session = state.held.session_for(0, demand.longest);
  demand.texts = std::min(demand.texts, best_texts_at_once(session.plan().compute.info));
  demand.longest = std::min(demand.longest, session.plan().context());
  if (longest >= demand.longest)
    refuse("the prompt has {} tokens, but this run leaves memory to generate with {}; raise `memory_limit`", longest,
           demand.longest);

  Session& roomy = state.held.session_with_room(demand);
  const Arena::Scope scope(roomy.trainer().device().arena());
  Generator generator(roomy.trainer(), extras.adapter_off, roomy.plan().sizes_for(demand));
  const AnswerRules rules{state.model.tokenizer().tokenizer(), stops, options,
                          extras.seed.value_or(state.config.batch.seed)};
  const uint64_t first = extras.seed ? 0 : std::exchange(state.answers, state.answers + prompts.size());
  const auto hear = [&](size_t index, std::string_view text, const Continuation& answer) {
    return !extras.listener || extras.listener(index, answer.last_token(), text);
  };
  std::vector<Answer> answers = answer_all(generator, prompts, rules, first, hear, images);
  if (std::ranges::count(answers, Answer::Ending::FullContext, &Answer::ending) > 0) {
    state.notify(demand.longest < sequence_len ? "an answer is cut short, since this run leaves no more memory"
                                               : "an answer is cut short at `sequence_len`");
  }
  return answers;
}

void Model::save(const std::filesystem::path& folder) { state_->saver.save(folder); }

}  // namespace burnish
