#include "burnish/model.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "config/sharding.h"
#include "core/error.h"
#include "generate/continuation.h"
#include "generate/sampling.h"
#include "io/notices.h"
#include "platform/files.h"
#include "platform/folder_lock.h"
#include "platform/hash.h"
#include "results/choice.h"
#include "results/inspection.h"
#include "results/making_way.h"
#include "results/result_files.h"
#include "session/find_prompting.h"
#include "session/memory.h"
#include "session/trained_weights.h"
#include "session/unlearned_tokens.h"

namespace burnish {
namespace {

RunConfig config_for(const RunConfig& config, Model::Use use, Observer& observer) {
  return use == Model::Use::Inference ? with_result(config, Purpose::Ask, observer) : config;
}

}  // namespace

class Model::State {
 public:
  State(const ConfigSource& source, Use use, Observer& observer)
      : trains(use == Use::Training),
        notify(notices_to(observer)),
        config(config_for(read_run_config(source, notify), use, observer)),
        model(config, trains ? Purpose::Train : Purpose::Ask, observer),
        observer_(observer) {
    if (config.ranks.sharding.ranks > 1)
      refuse("{}: a model in your own loop is on one device; only `train` uses more", config.place_of("devices"));
    model.weights();
    spec = model.spec(DType::F32);
    if (use == Use::Inference) observer.on_status("Using " + model.source().description());
  }

  const Prompting& prompting() {
    if (!prompting_) prompting_.emplace(prompting_of_model(config, model.source(), false, observer_));
    return *prompting_;
  }

  void set_prompting(const Prompting& prompting) { prompting_ = prompting; }

  Trainer& trainer() {
    if (!trainer_) load();
    return *trainer_;
  }

  /// The trainer, for what needs gradients.
  Trainer& learner() {
    if (!trains) refuse("nothing in this model is trained; give it an adapter, or open it for full fine-tuning");
    return trainer();
  }

  std::vector<Sample> views_of(std::span<const LabelledTokens> samples) const {
    if (config.preference.is_on())
      refuse("{}: your own loop has the next-token loss; only `train` has `rl`", config.place_of("rl"));
    std::vector<Sample> views;
    for (const auto& [ids, labels] : samples) {
      if (labels.size() != ids.size())
        refuse("a sample has {} `input_ids`, but {} `labels`", ids.size(), labels.size());
      check_tokens(ids);
      for (const int32_t label : labels) {
        if (label != kMaskedLabel) check_token(label);
      }
      views.push_back({ids, labels});
    }
    if (std::ranges::none_of(views, &Sample::trained_tokens))
      refuse("these {} samples have no trained token", samples.size());
    return views;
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

  std::string name_of(const Parameter& parameter) const {
    const NameLayout& layout = current_layout(model.config().multimodal);
    return config.is_full() ? tensor_name(spec.decoder, parameter, layout)
                            : adapter_tensor_name(spec, parameter, layout);
  }

  Array read(std::string_view name, Tensor Parameter::* which) {
    for (const Parameter& parameter : learner().decoder().parameters().all()) {
      if (!parameter.gradient || name_of(parameter) != name) continue;
      return {stored_shape(spec.decoder, parameter),
              in_peft_order(spec.decoder, parameter, trainer().device().read(parameter.*which))};
    }
    refuse("no trained parameter is called `{}`", name);
  }

  bool trains;
  Notify notify;
  RunConfig config;
  RunModel model;
  ModelSpec spec;
  int64_t backward_passes = 0;
  uint64_t answers = 0;
  bool has_gradients = false;
  std::set<std::string> saves;  ///< The hash of each manifest that this has written.

 private:
  void check_token(int32_t id) const {
    if (id < 0 || id >= spec.decoder.vocabulary)
      refuse("{} is no token of this model, which has {}", id, spec.decoder.vocabulary);
  }

  void load() {
    compute_ = open_compute(config.device, config.place_of("device"), notify);
    const int64_t longest = config.data.sequence_len;
    const Workload workload{.longest_sample = longest,
                            .step_tokens = step_tokens_of_rank(config, longest),
                            .trains = trains,
                            .eight_bit_state = config.optimizer.eight_bit,
                            .b_rate_ratio = config.optimizer.b_rate_ratio,
                            .noise_alpha = config.neftune_noise_alpha,
                            .generators = 1};
    const MemoryBudget budget = memory_budget(compute_, config.device.memory_limit, notify);
    spec = model.spec(compute_.dtype);
    if (trains) spec.master_weights = keeps_masters(compute_, spec, workload, budget, config.master_weights, notify);
    check_kernels(compute_, spec, workload, notify);
    const Plan plan = plan_that_fits(compute_, spec, workload, budget, config.place_of("memory_limit"));
    auto loaded = std::make_unique<Trainer>(*compute_.backend, spec, plan,
                                            TrainerOptions{.optimizer = config.optimizer,
                                                           .seed = config.batch.seed,
                                                           .trains = trains,
                                                           .noise = {.alpha = config.neftune_noise_alpha}});
    model.load_into(*loaded);
    if (trains) loaded->zero_gradients();
    trainer_ = std::move(loaded);
  }

  Observer& observer_;
  std::optional<Prompting> prompting_;
  std::set<int32_t> known_targets_;
  Compute compute_;
  std::unique_ptr<Trainer> trainer_;
};

Model::Model(const ConfigSource& source, Use use, Observer& observer)
    : state_(std::make_unique<State>(source, use, observer)) {}

Model::~Model() = default;

std::filesystem::path Model::base_folder() const { return state_->model.folder(); }

bool Model::has_adapter() const { return !state_->spec.adapters.empty(); }

int64_t Model::trainable_parameters() const { return state_->trains ? trainable_count(state_->spec) : 0; }

int64_t Model::base_parameters() const {
  int64_t count = 0;
  for (const Parameter& parameter : list_parameters({.decoder = state_->model.config().decoder}))
    count += parameter.value.size();
  return count;
}

double Model::loss(std::span<const LabelledTokens> samples) {
  const std::vector<Sample> views = state_->views_of(samples);
  return state_->trainer().evaluate(views).mean;
}

double Model::loss_and_backward(std::span<const LabelledTokens> samples, double scale) {
  if (!std::isfinite(scale)) refuse("`scale` must be finite, but is {}", scale);
  const std::vector<Sample> views = state_->views_of(samples);
  Trainer& trainer = state_->learner();
  state_->check_targets(views);
  const Loss result = trainer.add_gradients(views, ++state_->backward_passes, scale);
  state_->has_gradients = true;
  return result.mean;
}

void Model::adopt_prompts_of(ModelTokenizer& tokenizer) {
  if (const Prompting* prompting = tokenizer.adopt_prompts_of_rows()) state_->set_prompting(*prompting);
}

double Model::step(double learning_rate) {
  if (!std::isfinite(learning_rate) || learning_rate < 0)
    refuse("`learning_rate` must be 0 or more, but is {}", learning_rate);
  if (!state_->has_gradients) refuse("there are no gradients to step with; call `loss_and_backward` first");
  Trainer& trainer = state_->learner();
  const double norm = trainer.gradient_norm();
  if (std::isfinite(norm)) trainer.optimizer().update(trainer.device(), learning_rate, norm);
  zero_gradients();
  if (!std::isfinite(norm)) state_->notify("a step is skipped, since its gradient is not finite");
  return norm;
}

void Model::zero_gradients() {
  state_->learner().zero_gradients();
  state_->has_gradients = false;
}

std::vector<std::string> Model::parameter_names() {
  std::vector<std::string> names;
  if (!state_->trains) return names;
  for (const Parameter& one : list_parameters(state_->spec)) {
    if (one.gradient) names.push_back(state_->name_of(one));
  }
  return names;
}

Array Model::parameter(std::string_view name) { return state_->read(name, &Parameter::value); }

Array Model::gradient(std::string_view name) { return state_->read(name, &Parameter::gradient); }

Array Model::logits(std::span<const int32_t> tokens) {
  state_->check_tokens(tokens);
  return {{std::ssize(tokens), state_->spec.decoder.vocabulary}, state_->trainer().logits(tokens, std::ssize(tokens))};
}

Answer Model::generate(std::span<const int32_t> prompt, const AnswerOptions& options,
                       const std::function<bool(std::string_view)>& listener) {
  State& state = *state_;
  check_answer_options(options);
  state.check_tokens(prompt);
  if (std::ssize(prompt) == state.config.data.sequence_len) refuse("the prompt fills `sequence_len`; raise it");
  const TokenizerFiles& files = state.model.tokenizer();
  const std::vector<int32_t> stops = state.prompting().stop_tokens(state.model.config());
  const Arena::Scope scope(state.trainer().device().arena());
  Generator generator = state.trainer().generator();
  Continuation growing(generator, {prompt.begin(), prompt.end()},
                       {files.tokenizer(), stops, options, key_of_answer(state.config.batch.seed, state.answers++)});
  while (!growing.has_ended()) {
    const std::string text = growing.advance();
    if (listener && !listener(text)) break;
  }
  Answer answer = growing.answer();
  if (answer.ending == Answer::Ending::FullContext) state.notify("an answer is cut short at `sequence_len`");
  return answer;
}

void Model::save(const std::filesystem::path& folder) {
  State& state = *state_;
  if (is_same_folder(folder, state.model.folder()))
    refuse("{}: is the base model's own folder; choose another", folder.string());
  Trainer& trainer = state.learner();
  ModelSource& source = state.model.source();
  const ModelConfig& model = state.model.config();
  const auto kind = state.config.is_full() ? ResultFiles::Kind::WholeModel : ResultFiles::Kind::Adapter;
  const FolderLock lock(folder, state.notify);
  prepare_output_folder(folder);
  FileSet files(folder);
  TrainedWeights(state.config, state.model, state.spec).add_to(files, trainer);
  ResultFiles(source, model, state.prompting(), kind).add_to(files);
  add_manifest(files, {{"result", to_json(record_of_copy(state.config, source, model, state.prompting()))}});
  const std::filesystem::path manifest = folder / kManifestFile;
  make_way_for_save(files, path_exists(manifest) && state.saves.contains(hash_of(read_file(manifest))), state.notify);
  state.saves.insert(files.digests().back().hash);
  files.commit();
}

}  // namespace burnish
