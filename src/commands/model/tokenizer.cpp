#include "burnish/tokenizer.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "data/row_encoder.h"
#include "io/notices.h"
#include "platform/folder_lock.h"
#include "results/choice.h"
#include "results/inspection.h"
#include "results/making_way.h"
#include "session/find_prompting.h"
#include "text/tokenizer/utf8.h"

namespace burnish {

struct ModelTokenizer::State {
  State(const RunConfig& given, Observer& observer)
      : notify(notices_to(observer)),
        source(given, Purpose::Tokenize, observer),
        files(source.tokenizer()),
        prompting(std::make_shared<Prompting>(prompting_of_model(config, source, false, observer))),
        dataset(config.datasets.empty() ? DatasetOptions() : config.datasets.front()) {}

  Notify notify;
  ModelSource source;
  const RunConfig& config = source.config();
  const TokenizerFiles& files;
  std::shared_ptr<const Prompting> prompting;
  DatasetOptions dataset;
  RowEncoder encode_row;
  std::set<std::string> warnings;
  PromptCounts prompts;  ///< Of all the rows so far.
  std::vector<SampleTokens> first_samples;
  int64_t adopted_rows = 0;
};

ModelTokenizer::ModelTokenizer(const ConfigSource& source, Observer& observer, bool takes_result) {
  const RunConfig config = read_run_config(source, notices_to(observer));
  state_ = std::make_unique<State>(takes_result ? with_result(config, Purpose::Tokenize, observer) : config, observer);
}

ModelTokenizer::~ModelTokenizer() = default;

std::vector<int32_t> ModelTokenizer::encode(std::string_view text, bool add_special_tokens) const {
  if (!tokenizer::is_valid_utf8(text)) refuse("the text is not valid UTF-8");
  const Tokenizer& own = state_->files.tokenizer();
  std::vector<int32_t> ids = own.encode(text).ids;
  if (add_special_tokens) {
    ids.insert(ids.begin(), own.frame().before.begin(), own.frame().before.end());
    ids.insert(ids.end(), own.frame().after.begin(), own.frame().after.end());
  }
  return ids;
}

std::string ModelTokenizer::decode(std::span<const int32_t> ids, bool skip_special_tokens) const {
  if (const auto negative = std::ranges::find_if(ids, [](int32_t id) { return id < 0; }); negative != ids.end())
    refuse("{} is no token; leave out masked labels", *negative);
  return state_->files.tokenizer().decode(ids, skip_special_tokens);
}

std::string ModelTokenizer::render_chat(std::string_view request) const {
  const Json json = parse_json(request, "the chat");
  const JsonField field(json, "the chat");
  for (const JsonField& message : field["messages"].items()) message["role"].string();
  Json::Object variables = *json.get_if<Json::Object>();
  std::erase_if(variables, [](const auto& one) {
    return one.first == "messages" || one.first == "tools" || one.first == "add_generation_prompt";
  });
  return state_->prompting
      ->render(field["messages"].json(), field["add_generation_prompt"].boolean_or(false),
               field["tools"] ? field["tools"].json() : Json(), variables)
      .text;
}

std::vector<LabelledTokens> ModelTokenizer::encode_row(std::string_view row) {
  State& state = *state_;
  if (state.config.preference.is_on()) refuse("{}: only `train` reads preference data", state.config.place_of("rl"));
  if (!state.encode_row) {
    state.encode_row = make_row_encoder(state.dataset.format, {state.files, state.config.data, state.dataset.source,
                                                               state.notify, state.dataset.may_drop});
  }
  const Json json = parse_json(row, "the row");
  if (json.get_if<Json::Object>() == nullptr) refuse("a row must have named columns, but is {}", json.kind());
  EncodedRow encoded = state.encode_row(JsonField(json, "the row"));
  for (const std::string& warning : encoded.warnings) {
    if (state.warnings.insert(warning).second) state.notify("the row: " + warning);
  }
  state.prompts += encoded.prompt;
  if (!encoded.samples.empty() && std::ssize(state.first_samples) < kSurveyedSamples)
    state.first_samples.push_back(encoded.samples.front());
  std::vector<LabelledTokens> samples;
  samples.reserve(encoded.samples.size());
  for (SampleTokens& sample : encoded.samples)
    samples.push_back({std::move(sample.input_ids), std::move(sample.labels)});
  return samples;
}

std::shared_ptr<const Prompting> ModelTokenizer::adopt_prompts_of_rows() {
  State& state = *state_;
  const int64_t rows = state.prompts.chats + state.prompts.instructions + state.prompts.texts;
  if (rows == 0) return nullptr;
  if (rows >= 2 * state.adopted_rows) {  // A loop may encode its rows one by one.
    std::vector<Sample> samples(state.first_samples.size());
    std::ranges::transform(state.first_samples, samples.begin(), &SampleTokens::view);
    state.prompting = std::make_shared<Prompting>(
        prompting_of_rows(state.config, state.files, state.dataset, state.prompts, samples, state.notify));
    state.adopted_rows = rows;
  }
  return state.prompting;
}

void ModelTokenizer::adopt(std::shared_ptr<const Prompting> prompting) {
  State& state = *state_;
  state.source.adopt_templates(prompting->templates());
  state.prompting = std::move(prompting);
  state.encode_row = nullptr;
  state.prompts = {};
  state.first_samples.clear();
  state.adopted_rows = 0;
}

int32_t ModelTokenizer::size() const { return state_->files.tokenizer().size(); }

std::optional<int32_t> ModelTokenizer::id_of(std::string_view token) const {
  return state_->files.tokenizer().id_of(token);
}

std::optional<std::string> ModelTokenizer::special_token(std::string_view name) const {
  const std::optional<int32_t> id = state_->files.special_id(name);
  return id ? std::optional<std::string>(state_->files.tokenizer().token(*id)) : std::nullopt;
}

std::optional<std::string> ModelTokenizer::chat_template() const {
  const TemplateSource* source = state_->prompting->chat_template();
  return source != nullptr ? std::optional(source->text) : std::nullopt;
}

void ModelTokenizer::save(const std::filesystem::path& folder) const {
  const State& state = *state_;
  if (is_same_folder(folder, state.source.base_folder()))
    refuse("{}: is the base model's own folder; choose another", folder.string());
  const FolderLock lock(folder, state.notify);
  // A model that Burnish saved has the tokenizer that it was trained with, and its manifest vouches for that.
  if (sound_manifest(folder)) return;
  FileSet files(folder);
  std::vector<std::string> others;
  for (const TokenizerFile& file : state.files.output_files(state.prompting->templates())) {
    files.add(file.name, file.content);
    if (is_taken(folder / file.name) && !matches_digest(folder / file.name, files.digests().back()))
      others.push_back(file.name);
  }
  keep_aside(files, others, state.notify);
  files.commit();
}

}  // namespace burnish
