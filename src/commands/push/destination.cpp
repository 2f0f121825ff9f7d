#include "commands/push/destination.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include <fmt/format.h>

#include "burnish/display.h"
#include "commands/export.h"
#include "commands/push/publication.h"
#include "core/error.h"
#include "io/notices.h"
#include "report/model_card.h"
#include "results/manifest.h"
#include "text/tokenizer/utf8.h"
#include "weights/gguf/modelfile.h"
#include "weights/peft_adapter.h"

namespace burnish {
namespace {

/// In a repository: for each GGUF file that Burnish uploaded, the hash of the weights that it was made from.
constexpr const char* kSourcesFile = "gguf_sources.json";

HubSettings settings_for(const PushOptions& options, Observer& observer) {
  HubSettings settings = hub_settings_for(observer);
  settings.progress = [&observer](const DownloadProgress& progress) {
    observer.on_upload({.file = progress.file, .done_bytes = progress.done, .total_bytes = progress.total});
  };
  settings.token = options.token.empty() ? hub_token_for_uploads() : options.token;
  std::erase_if(settings.token, [](unsigned char letter) { return letter <= ' '; });  // It goes into a header line.
  return settings;
}

std::optional<bool> wished_privacy(const RunConfig& config, const PushOptions& options) {
  return options.is_private ? options.is_private : config.hub.is_private;
}

HubRepository open_repository(const RunConfig& config, const PushOptions& options, const HubSettings& settings) {
  if (options.repository.empty()) config.require("hub_model_id", "your-name/my-model");
  const std::string& name = options.repository.empty() ? config.hub.model_id : options.repository;
  const std::string& branch = options.revision.empty() ? config.hub.revision : options.revision;
  if (!settings.token.empty() && (name == settings.token || branch == settings.token))
    refuse("the token is given as the repository or its branch; give a name such as your-name/my-model there");
  if (!is_hub_name(name) || name.ends_with('/') || name.ends_with(".git"))
    refuse("{}: is no name of a repository; give one such as your-name/my-model", name);
  if (!stays_inside_folder(branch)) refuse("{}: `{}` is no name of a branch; give one such as main", name, branch);
  if (settings.offline)
    refuse("{}: cannot be uploaded to offline; unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE", name);
  if (settings.token.empty())
    refuse("{}: there is no token to upload with; set HF_TOKEN to one that may write, or run `hf auth login`", name);
  return {name, branch, wished_privacy(config, options).value_or(true), settings};
}

std::string_view noun_of(Destination::Content content) {
  constexpr std::string_view kNouns[] = {"adapter", "model", "GGUF files"};
  return kNouns[static_cast<size_t>(content)];
}

std::string message_of(const PushOptions& options, Destination::Content content) {
  if (!tokenizer::is_valid_utf8(options.commit_message)) refuse("`commit_message` is not valid UTF-8; write it again");
  return options.commit_message.empty() ? fmt::format("Upload the {} with Burnish", noun_of(content))
                                        : options.commit_message;
}

}  // namespace

Destination::Destination(const RunConfig& config, const PushOptions& options, Content content, Observer& observer)
    : content_(content),
      observer_(observer),
      message_(message_of(options, content)),
      settings_(settings_for(options, observer)),
      repository_(open_repository(config, options, settings_)) {
  const std::optional<bool> wish = wished_privacy(config, options);
  if (!repository_.is_private() && wish.value_or(repository_.is_new())) {
    refuse({.suggestions = {{"hub_private_repo", "false"}}},
           "{}: is public, and was to be private; make it private on the Hub, name another, or accept that with",
           name());
  }
  if (repository_.is_private() && wish == false)
    observer.on_notice(fmt::format("{} is private already, and stays so until you change that on the Hub", name()));
  if (content != Content::Gguf) check_weights(config);
}

void Destination::check_weights(const RunConfig& config) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  if (std::ranges::equal(name(), public_name_of(config.base_model).name, {}, lower, lower))
    refuse("{}: is the base model, which the result would replace; name another repository", name());
  const std::set<std::string>& files = repository_.files();
  if (content_ == Content::Adapter && std::ranges::any_of(files, is_model_weights)) {
    refuse("{}: holds a whole model, which an adapter must not replace; name another repository, or push it merged",
           name());
  }
  if (content_ == Content::Adapter || std::ranges::none_of(files, is_adapter_weights)) return;
  const Json manifest = read_json(std::string(kManifestFile));
  const Json* listed = manifest.find("checksum") != nullptr ? manifest.find("files") : nullptr;
  if (listed == nullptr || listed->find(kAdapterFile) == nullptr) {
    refuse(
        "{}: holds another program's adapter, which transformers would load in place of the model; name another "
        "repository",
        name());
  }
}

Json Destination::read_json(const std::string& file) {
  if (!repository_.files().contains(file)) return {};
  const std::string text = repository_.read(file);
  try {
    return parse_json(text, file);
  } catch (const InputError&) {
    return {};
  }
}

std::string Destination::description() const {
  return fmt::format("{}, which is {}", repository_.url(), repository_.is_private() ? "private" : "public");
}

bool Destination::takes_card(const std::string& card) {
  const std::string file(report::kCardFile);
  const std::set<std::string>& files = repository_.files();
  if (!files.contains(file)) return true;
  if (content_ == Content::Gguf && files.contains(std::string(kManifestFile))) return false;
  return !report::is_unedited_card(card) || report::is_unedited_card(repository_.read(file));
}

void Destination::track_gguf_files(const std::string& source, std::vector<UploadFile>& files,
                                   std::set<std::string>& removed) {
  const Json earlier = read_json(kSourcesFile);
  std::map<std::string, Json> sources;
  if (const auto* members = earlier.get_if<Json::Object>()) {
    for (const auto& [file, its_source] : *members) {
      if (!file.ends_with(".gguf") || !repository_.files().contains(file)) continue;
      if (its_source == Json(source)) {
        sources[file] = source;
      } else {
        removed.insert(file);
      }
    }
    if (sources.empty()) {
      removed.emplace(kSourcesFile);
      removed.emplace(kModelfile);
    }
  }
  for (const UploadFile& file : files) {
    if (file.name().ends_with(".gguf")) sources[file.name()] = source;
  }
  const Json record = Json::Object(sources.begin(), sources.end());
  if (!sources.empty()) files.emplace_back(kSourcesFile, fmt::format("{}\n", record.dump(2)));
  for (const UploadFile& file : files) removed.erase(file.name());
  std::erase_if(removed, [&](const std::string& file) { return !repository_.files().contains(file); });
}

PushResult Destination::upload(std::vector<UploadFile> files, const std::string& card, const std::string& source) {
  if (takes_card(card)) files.emplace_back(report::kCardFile, card);
  std::set<std::string> removed;
  if (content_ != Content::Gguf) removed = superseded_files(repository_.files(), files);
  track_gguf_files(source, files, removed);
  std::erase_if(files, [&](const UploadFile& file) {  // It may have been finished there.
    return file.name() == kModelfile && gguf::model_of_modelfile(file.content()).empty() &&
           repository_.files().contains(kModelfile);
  });
  PushResult result{.repository = name(), .url = repository_.url(), .is_private = repository_.is_private()};
  for (const UploadFile& file : files) {
    result.files.push_back(file.name());
    result.bytes += file.size();
  }

  observer_.on_status(
      fmt::format("Uploading {} files of {} to {}", files.size(), format_bytes(result.bytes), description()));
  result.commit = repository_.commit(files, removed, message_);
  if (!removed.empty()) {
    observer_.on_notice(fmt::format("{} had other weights, so these are now only in its history: {}", name(),
                                    fmt::join(removed, ", ")));
  }
  return result;
}

}  // namespace burnish
