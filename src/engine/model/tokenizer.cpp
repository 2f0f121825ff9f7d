#include "burnish/tokenizer.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "data/row_encoder.h"
#include "engine/generation/prompt_format.h"
#include "engine/notices.h"
#include "engine/run_data.h"
#include "engine/run_model.h"
#include "io/folder_lock.h"
#include "text/tokenizer/utf8.h"

namespace burnish {

struct ModelTokenizer::State {
  State(const ConfigSource& source, Observer& observer)
      : notify(notices_to(observer)),
        config(read_run_config(source, notify)),
        base(find_model(config, observer).folder()),
        files(base, config.tokenizer),
        format(config, files),
        dataset(config.datasets.empty() ? DatasetOptions() : config.datasets.front()) {}

  Notify notify;
  RunConfig config;
  std::filesystem::path base;
  TokenizerFiles files;
  PromptFormat format;
  DatasetOptions dataset;
  RowEncoder encode_row;
  std::set<std::string> warnings;
};

ModelTokenizer::ModelTokenizer(const ConfigSource& source, Observer& observer)
    : state_(std::make_unique<State>(source, observer)) {}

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
  return state_->format
      .render(field["messages"].json(), field["add_generation_prompt"].boolean_or(false),
              field["tools"] ? field["tools"].json() : Json(), variables)
      .text;
}

std::vector<LabelledTokens> ModelTokenizer::encode_row(std::string_view row) {
  State& state = *state_;
  if (state.config.preference.is_on()) refuse("{}: only `train` reads preference data", state.config.place_of("rl"));
  if (!state.encode_row)
    state.encode_row = make_row_encoder(state.dataset.format, {state.files, state.config.data, state.dataset.source,
                                                               state.notify, state.dataset.may_drop});
  const Json json = parse_json(row, "the row");
  if (json.get_if<Json::Object>() == nullptr) refuse("a row must have named columns, but is {}", json.kind());
  EncodedRow encoded = state.encode_row(JsonField(json, "the row"));
  for (const std::string& warning : encoded.warnings) {
    if (state.warnings.insert(warning).second) state.notify("the row: " + warning);
  }
  std::vector<LabelledTokens> samples;
  samples.reserve(encoded.samples.size());
  for (SampleTokens& sample : encoded.samples)
    samples.push_back({std::move(sample.input_ids), std::move(sample.labels)});
  return samples;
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
  const TemplateSource* source = state_->format.chat_template();
  return source != nullptr ? std::optional(source->text) : std::nullopt;
}

void ModelTokenizer::save(const std::filesystem::path& folder) const {
  const State& state = *state_;
  if (std::error_code missing; std::filesystem::equivalent(folder, state.base, missing))
    refuse("{}: is the base model's own folder; choose another", folder.string());
  const FolderLock lock(folder, state.notify);
  FileSet files(folder);
  for (const TokenizerFile& file : state.files.output_files(dataset_template(state.config, state.files)))
    files.add(file.name, file.content);
  files.commit();
}

}  // namespace burnish
