#include <algorithm>
#include <cctype>
#include <charconv>
#include <initializer_list>

#include "core/error.h"
#include "io/fetch.h"
#include "io/hub.h"
#include "io/hub/repository.h"
#include "platform/files.h"
#include "platform/system.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> first_set(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (auto value = environment_variable(name)) return value;
  }
  return std::nullopt;
}

bool is_on(std::initializer_list<const char*> names) {
  std::string value = first_set(names).value_or("");
  for (char& letter : value) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

fs::path home_folder() { return environment_variable("HOME").value_or("."); }

/// Expands "~/", which survives in variables that no shell has set.
fs::path path_from(std::initializer_list<const char*> names, const fs::path& fallback) {
  const auto value = first_set(names);
  if (!value) return fallback;
  return value->starts_with("~/") ? home_folder() / value->substr(2) : fs::path(*value);
}

fs::path hub_home() {
  return path_from({"HF_HOME"}, path_from({"XDG_CACHE_HOME"}, home_folder() / ".cache") / "huggingface");
}

}  // namespace

std::string hub_token_for_uploads() {
  std::string token = first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or("");
  const fs::path file = path_from({"HF_TOKEN_PATH"}, hub_home() / "token");
  if (token.empty() && path_exists(file)) token = read_file(file);
  std::erase_if(token, [](unsigned char letter) { return letter <= ' '; });  // It goes into a header line.
  return token;
}

HubSettings hub_settings_from_environment() {
  HubSettings settings{.cache = path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() / "hub"),
                       .token = is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}) ? "" : hub_token_for_uploads(),
                       .certificates = certificates_from_environment(),
                       .offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})};
  settings.endpoint = environment_variable("HF_ENDPOINT").value_or(settings.endpoint);
  for (const char* name : {"HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT"}) {
    const auto text = environment_variable(name);
    if (!text) continue;
    int seconds = 0;
    std::from_chars(text->data(), text->data() + text->size(), seconds);
    if (seconds <= 0) refuse("{}: is `{}`; set it to a number of seconds", name, *text);
    settings.timeout = std::max(settings.timeout, std::chrono::seconds(std::min(seconds, 86400)));
  }
  return settings;
}

}  // namespace burnish
