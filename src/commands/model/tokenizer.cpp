#include "burnish/tokenizer.h"

#include <algorithm>
#include <map>
#include <set>

#include "commands/model/given_template.h"
#include "core/error.h"
#include "data/conversation.h"
#include "data/labelling.h"
#include "data/row_encoder.h"
#include "data/row_images.h"
#include "data/sight.h"
#include "io/notices.h"
#include "platform/folder_lock.h"
#include "results/choice.h"
#include "results/inspection.h"
#include "results/making_way.h"
#include "results/prompting/preamble.h"
#include "session/find_prompting.h"
#include "session/run_data.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

RenderedChat render(const Prompting& prompting, const Json& request) {
  const JsonField field(request, "the chat");
  for (const JsonField& message : field["messages"].items()) message["role"].string();
  Json::Object variables = *request.get_if<Json::Object>();
  std::erase_if(variables, [](const auto& one) {
    return one.first == "messages" || one.first == "tools" || one.first == "add_generation_prompt";
  });
  return prompting.render(field["messages"].json(), field["add_generation_prompt"].boolean_or(false),
                          field["tools"] ? field["tools"].json() : Json(), variables);
}

TextRange as_text_range(ByteRange bytes) { return {bytes.begin, bytes.end}; }

/// The tokenizer of a model that Burnish cannot compute still reads text.
ModelConfig model_or_nothing(const ModelSource& source) {
  try {
    return read_model_config(source.base_folder(), source.config().model_changes);
  } catch (const InputError&) {
    return {};
  }
}

std::vector<PreparedImage> prepared(const OwnedImages& images, const ImageProcessor& processor) {
  std::vector<PreparedImage> all;
  all.reserve(images.all.size());
  for (const PlacedImage& image : images.all) {
    all.push_back({processor.tokens.placeholder, image.grid.tokens(), processor.fingerprint(),
                   std::make_shared<SourcedImage>(SourcedImage{image, images.source})});
  }
  return all;
}

}  // namespace

std::optional<std::string> built_in_chat_template(std::string_view name) {
  const std::optional<std::string_view> text = named_chat_template(name);
  return text ? std::optional<std::string>(*text) : std::nullopt;
}

struct ModelTokenizer::State {
  State(const RunConfig& given, Observer& observer)
      : notify(notices_to(observer)),
        source(given, Purpose::Tokenize, observer),
        files(source.tokenizer()),
        prompting(std::make_shared<Prompting>(prompting_of_model(config, source, false, observer))),
        dataset(config.datasets.empty() ? DatasetOptions() : config.datasets.front()) {}

  /// The config's, with the model's sight.
  const DataOptions& data_options() {
    if (options) return *options;
    DataOptions own = config.data;
    own.sight = sight_of(config, source, model_or_nothing(source));
    return options.emplace(std::move(own));
  }

  const RowEncoder& row_encoder(bool trains_inputs) {
    auto& [own, encode] = encoders[trains_inputs];
    if (encode) return encode;
    own = data_options();
    own.train_on_inputs = own.train_on_inputs || trains_inputs;
    return encode = make_row_encoder(dataset.format, {files, own, dataset.source, notify, dataset.may_drop});
  }

  const ImageProcessor& processor() {
    if (const auto& sight = data_options().sight) return sight->processor();
    refuse("{}: has no vision tower; give it only text", config.base_model);
  }

  /// Repeats the placeholder of each image, which a row's encoder writes once.
  LabelledTokens with_images(SampleTokens sample) {
    if (sample.images.empty()) return {std::move(sample.input_ids), std::move(sample.labels)};
    OwnedImages images = RowImages({}, data_options()).open_prompt(sample.input_ids, sample.images).images;
    repeat_placeholders(sample.input_ids, sample.labels, images.all, processor().tokens.placeholder);
    return {std::move(sample.input_ids), std::move(sample.labels), prepared(images, processor())};
  }

  Notify notify;
  ModelSource source;
  const RunConfig& config = source.config();
  const TokenizerFiles& files;
  std::shared_ptr<const Prompting> prompting;
  DatasetOptions dataset;
  std::optional<DataOptions> options;
  std::map<bool, std::pair<DataOptions, RowEncoder>> encoders;
  std::set<std::string> warnings;
  PromptCounts prompts;  ///< Of all the rows so far.
  std::vector<SampleTokens> first_samples;
  int64_t adopted_rows = 0;
  bool has_own_template = false;  ///< Its user has set one, and no run has been trained with it yet.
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
  return render(*state_->prompting, parse_json(request, "the chat")).text;
}

MarkedChat ModelTokenizer::mark_chat(std::string_view request) const {
  const Json json = parse_json(request, "the chat");
  RenderedChat chat = render(*state_->prompting, json);
  const Json::Array& messages = *json.find("messages")->get_if<Json::Array>();
  MarkedChat marked{.text = std::move(chat.text), .answers = {}, .values = {}};
  for (size_t i = 0; i < messages.size(); ++i) {
    const auto [body, terminator] = chat.turns[i];
    if (text_member(messages[i], "role") == "assistant" && !(body.empty() && terminator.empty()))
      marked.answers.push_back({as_text_range(body), as_text_range(terminator)});
  }
  std::ranges::sort(marked.answers, {}, [](const auto& one) { return std::max(one.body.end, one.terminator.end); });
  for (const MessageSpan& span : chat.spans) marked.values.push_back(as_text_range(span.bytes));
  return marked;
}

LabelledTokens ModelTokenizer::label(std::string_view text, std::span<const TextRange> trained) const {
  if (!tokenizer::is_valid_utf8(text)) refuse("the text is not valid UTF-8");
  std::vector<ByteRange> ranges;
  for (const auto& [begin, end] : trained) {
    if (begin > end || end > text.size()) refuse("bytes {} to {} are not within a text of {}", begin, end, text.size());
    ranges.push_back({begin, end});
  }
  SampleTokens sample = label_text(state_->files, text, std::move(ranges));
  return {std::move(sample.input_ids), std::move(sample.labels)};
}

std::vector<LabelledTokens> ModelTokenizer::encode_row(std::string_view row, bool trains_inputs) {
  State& state = *state_;
  if (state.config.preference.is_on()) refuse("{}: only `train` reads preference data", state.config.place_of("rl"));
  const RowEncoder& encode = state.row_encoder(trains_inputs);
  const Json json = parse_json(row, "the row");
  if (json.get_if<Json::Object>() == nullptr) refuse("a row must have named columns, but is {}", json.kind());
  EncodedRow encoded = encode(JsonField(json, "the row"));
  for (const std::string& warning : encoded.warnings) {
    if (state.warnings.insert(warning).second) state.notify("the row: " + warning);
  }
  state.prompts += encoded.prompt;
  if (!encoded.samples.empty() && std::ssize(state.first_samples) < kSurveyedSamples)
    state.first_samples.push_back(encoded.samples.front());
  std::vector<LabelledTokens> samples;
  samples.reserve(encoded.samples.size());
  for (SampleTokens& sample : encoded.samples) samples.push_back(state.with_images(std::move(sample)));
  return samples;
}

bool ModelTokenizer::has_tower() { return state_->data_options().sight != nullptr; }

std::string ModelTokenizer::image_marker() {
  return std::string(state_->files.tokenizer().token(state_->processor().tokens.marker));
}

LabelledTokens ModelTokenizer::encode_with_images(std::string_view text, std::span<const ImageInput> images) {
  if (!tokenizer::is_valid_utf8(text)) refuse("the text is not valid UTF-8");
  if (images.size() > kMostImagesInChat)
    refuse("a text may have {} images, but has {}", kMostImagesInChat, images.size());
  const ImageProcessor& processor = state_->processor();
  const ImageAccess access{.allows_urls = state_->config.data.allow_image_urls,
                           .how_to_allow_urls = "add `allow_image_urls=True` where the model is made"};
  std::vector<ImageContent> contents;
  for (const auto& [given, is_content] : images) {
    if (is_content) {
      contents.push_back({given, fmt::format("image {}", contents.size() + 1)});
    } else {
      const ImageReference reference(given);
      contents.push_back({reference.read(access), reference.name()});
    }
  }
  ImagePrompt prompt = burnish::encode_with_images(std::string(text), std::move(contents), processor, state_->files);
  return {std::move(prompt.ids), {}, prepared(prompt.images, processor)};
}

std::shared_ptr<const Prompting> ModelTokenizer::adopt_prompts_of_rows() {
  State& state = *state_;
  const int64_t rows = state.prompts.chats + state.prompts.instructions + state.prompts.texts;
  if (rows == 0) return state.has_own_template ? state.prompting : nullptr;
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
  state.encoders.clear();
  state.prompts = {};
  state.first_samples.clear();
  state.adopted_rows = 0;
  state.has_own_template = false;
}

void ModelTokenizer::set_chat_template(std::string_view text) {
  if (!tokenizer::is_valid_utf8(text)) refuse("the chat template is not valid UTF-8");
  State& state = *state_;
  const ChatTemplates templates = templates_of_text(text);
  auto prompting = std::make_shared<Prompting>(state.config, state.files, templates);
  adopt(std::move(prompting));
  state.source.replace_templates(templates);
  state.has_own_template = true;
}

int32_t ModelTokenizer::size() const { return state_->files.tokenizer().size(); }

std::optional<int32_t> ModelTokenizer::id_of(std::string_view token) const {
  return state_->files.tokenizer().id_of(token);
}

std::optional<std::string> ModelTokenizer::special_token(std::string_view name) const {
  const std::optional<int32_t> id = state_->files.special_id(name);
  return id ? std::optional<std::string>(state_->files.tokenizer().token(*id)) : std::nullopt;
}

std::vector<std::pair<std::string, int32_t>> ModelTokenizer::added_tokens() const {
  std::vector<std::pair<std::string, int32_t>> tokens;
  for (int32_t id = 0; id < size(); ++id) {
    if (state_->files.is_added(id)) tokens.emplace_back(state_->files.tokenizer().token(id), id);
  }
  return tokens;
}

bool ModelTokenizer::is_special(int32_t id) const { return state_->files.tokenizer().is_special(id); }

std::optional<std::string> ModelTokenizer::chat_template() const {
  const TemplateSource* source = state_->prompting->chat_template();
  return source != nullptr ? std::optional(source->text) : std::nullopt;
}

bool ModelTokenizer::has_added_start() const {
  const TemplateSource* given = state_->files.chat_template();
  const TemplateSource* used = state_->prompting->chat_template();
  return given != nullptr && used != nullptr && has_start(used->text) && !has_start(given->text);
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
