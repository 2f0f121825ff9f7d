#include "commands/push/destination.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include <fmt/format.h>

#include "burnish/display.h"
#include "commands/push/publication.h"
#include "core/error.h"
#include "io/notices.h"
#include "report/model_card.h"
#include "results/manifest.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

HubSettings settings_for(const PushOptions& options, Observer& observer) {
  HubSettings settings = hub_settings_for(observer);
  settings.progress = [&observer](const DownloadProgress& progress) {
    observer.on_upload({.file = progress.file, .done_bytes = progress.done, .total_bytes = progress.total});
  };
  if (!options.token.empty()) settings.token = options.token;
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

void Destination::check_weights(const RunConfig& config) const {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  if (std::ranges::equal(name(), public_name_of(config.base_model).name, {}, lower, lower))
    refuse("{}: is the base model, which the result would replace; name another repository", name());
  const bool is_adapter = content_ == Content::Adapter;
  const std::set<std::string>& files = repository_.files();
  if (!files.contains(std::string(kManifestFile)) &&
      std::ranges::any_of(files, is_adapter ? is_model_weights : is_adapter_weights)) {
    refuse(
        "{}: holds {} that Burnish did not upload, and transformers cannot load the {} beside that; name another "
        "repository",
        name(), is_adapter ? "a whole model" : "an adapter", noun_of(content_));
  }
}

std::string Destination::description() const {
  return fmt::format("{}, which is {}", repository_.url(), repository_.is_private() ? "private" : "public");
}

bool Destination::takes_card(const std::string& card) {
  const std::string file(report::kCardFile);
  const std::set<std::string>& files = repository_.files();
  if (!files.contains(file) || !report::is_unedited_card(card)) return true;
  if (content_ == Content::Gguf && files.contains(std::string(kManifestFile))) return false;
  return report::is_unedited_card(repository_.read(file));
}

PushResult Destination::upload(std::vector<UploadFile> files, const std::string& card) {
  if (takes_card(card)) files.emplace_back(std::string(report::kCardFile), card);
  PushResult result{.repository = name(), .url = repository_.url(), .is_private = repository_.is_private()};
  for (const UploadFile& file : files) {
    result.files.push_back(file.name());
    result.bytes += file.size();
  }
  std::set<std::string> removed;
  if (content_ != Content::Gguf) removed = superseded_files(repository_.files(), files);
  std::vector<std::string> earlier;
  for (const std::string& file : repository_.files()) {
    if (file.ends_with(".gguf") && std::ranges::count(result.files, file) == 0) earlier.push_back(file);
  }

  observer_.on_status(
      fmt::format("Uploading {} files of {} to {}", files.size(), format_bytes(result.bytes), description()));
  result.commit = repository_.commit(files, removed, message_);
  if (!removed.empty()) {
    observer_.on_notice(fmt::format("{} had other weights, so these are now only in its history: {}", name(),
                                    fmt::join(removed, ", ")));
  }
  if (!earlier.empty() && !result.commit.empty())
    observer_.on_notice(fmt::format("{} still holds, from an earlier upload: {}", name(), fmt::join(earlier, ", ")));
  return result;
}

}  // namespace burnish
