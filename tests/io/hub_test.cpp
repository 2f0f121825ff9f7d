#include "io/hub.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>

#include <fcntl.h>
#include <sys/file.h>

#include "core/error.h"
#include "io/loopback_server.h"
#include "platform/descriptor.h"
#include "platform/files.h"
#include "support/testing.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

/// The Hub's own ETags for two contents: a SHA-256 from `sha256sum`, and a name from `git hash-object`.
std::string etag_of(const std::string& content) {
  if (content == "0123456789") return "84d89877f0d4041efb6bf91a16f0248f2fd573e6af05c19f96bedb9f882f7882";
  if (content == "{}") return "9e26dfeeb6e641a33dae4961196235bdb965b21b";
  return fmt::format("{:x}", std::hash<std::string>()(content));
}

/// Answers as the Hub does: small files through a redirect on the same host, weights through one to another host.
class Hub : public testing::Test {
 protected:
  Hub() {
    ::setenv("no_proxy", "127.0.0.1", 1);
    settings = {.endpoint = hub.url(),
                .cache = cache.path(),
                .token = "secret",
                .attempts = 3,
                .first_wait = std::chrono::milliseconds(1),
                .notify = [this](const std::string& line) { notices += line + '\n'; }};
  }

  std::string answer_as_hub(const ReceivedRequest& request) {
    if (always) return *always;
    if (request.path.starts_with("/small/")) return http_response(200, "", files.at(request.path.substr(7)));
    const std::string rest = request.path.substr(std::string_view("/owner/model/resolve/").size());
    const std::string name = rest.substr(rest.find('/') + 1);
    std::string headers = fmt::format("X-Repo-Commit: {}\r\n", commit);
    if (!files.contains(name)) return http_response(404, headers + "X-Error-Code: EntryNotFound\r\n");
    headers += fmt::format("X-Linked-ETag: \"{}\"\r\n", etag_of(files[name]));
    if (!name.ends_with(".safetensors"))
      return http_response(307, fmt::format("{}Location: /small/{}\r\n", headers, name));
    return http_response(302, fmt::format("{}X-Linked-Size: {}\r\nLocation: {}/{}\r\n", headers, files[name].size(),
                                          storage.url(), name));
  }

  std::string answer_as_storage(const ReceivedRequest& request) {
    const std::string content = impostor.value_or(files.at(request.path.substr(1)));
    const std::string range = resumes ? request.header("Range") : "";
    const size_t start = range.empty() ? 0 : std::stoul(range.substr(6));
    const std::string response =
        http_response(start > 0 ? 206 : 200,
                      fmt::format("Content-Range: bytes {}-{}/{}\r\n", start, content.size() - 1, content.size()),
                      content.substr(start));
    return response.substr(0, response.find("\r\n\r\n") + 4 + bytes_before_hanging_up);
  }

  ModelFiles open(std::string_view revision = "") const { return {"owner/model", revision, settings}; }

  std::string fetch_weights() const {
    const ModelFiles model = open();
    model.fetch_weights();
    return read_file(model.folder() / "model.safetensors");
  }

  Strings ranges_asked() {
    Strings ranges;
    for (const ReceivedRequest& request : storage.take_requests()) ranges.push_back(request.header("Range"));
    return ranges;
  }

  std::string failure_of_fetch() const {
    try {
      fetch_weights();
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  const std::string weights = "0123456789";
  std::map<std::string, std::string> files = {
      {"config.json", "{}"}, {"tokenizer.json", "[]"}, {"model.safetensors", weights}, {"unneeded.safetensors", "x"}};
  std::string commit = std::string(40, 'a');
  std::optional<std::string> always;
  std::optional<std::string> impostor;
  bool resumes = true;
  size_t bytes_before_hanging_up = 1000;

  TemporaryFolder cache;
  const fs::path root = cache.path() / "models--owner--model";
  HubSettings settings;
  std::string notices;
  LoopbackServer storage{[this](const ReceivedRequest& request) { return answer_as_storage(request); }};
  LoopbackServer hub{[this](const ReceivedRequest& request) { return answer_as_hub(request); }};
};

TEST_F(Hub, FetchesInTwoStagesIntoTheStandardLayout) {
  std::map<std::string, int64_t> done;
  settings.progress = [&](const DownloadProgress& progress) { done[std::string(progress.file)] = progress.done; };
  const ModelFiles model = open();
  EXPECT_EQ(model.folder(), root / "snapshots" / commit);
  EXPECT_EQ(read_file(root / "refs/main"), commit);
  EXPECT_EQ(fs::read_symlink(model.folder() / "tokenizer.json"), "../../blobs/" + etag_of("[]"));
  EXPECT_TRUE(path_exists(root / ".no_exist" / commit / "chat_template.jinja"));
  EXPECT_TRUE(storage.take_requests().empty());

  model.fetch_weights();
  EXPECT_EQ(read_file(model.folder() / "model.safetensors"), weights);
  EXPECT_EQ(done, (decltype(done){{"config.json", 2}, {"model.safetensors", 10}, {"tokenizer.json", 2}}));
  EXPECT_EQ(notices, "");
}

TEST_F(Hub, SendsTheTokenToTheHubAlone) {
  fetch_weights();
  for (const ReceivedRequest& request : hub.take_requests())
    EXPECT_EQ(request.header("Authorization"), "Bearer secret");
  const auto redirected = storage.take_requests();
  ASSERT_EQ(redirected.size(), 1);
  EXPECT_EQ(redirected[0].text.find("secret"), std::string::npos);
}

TEST_F(Hub, ANewCommitDownloadsOnlyWhatChanged) {
  fetch_weights();
  hub.take_requests();
  commit = std::string(40, 'b');
  files["config.json"] = "{ }";
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_EQ(read_file(root / "refs/main"), commit);
  for (const ReceivedRequest& request : hub.take_requests()) {
    EXPECT_TRUE(request.method == "HEAD" || request.path.ends_with("config.json")) << request.path;
  }
}

TEST_F(Hub, EscapesARevision) {
  open("refs/pr/1");
  EXPECT_EQ(hub.take_requests().front().path, "/owner/model/resolve/refs%2Fpr%2F1/config.json");
  EXPECT_EQ(read_file(root / "refs/refs/pr/1"), commit);
}

TEST_F(Hub, FetchesTheShardsThatTheIndexNames) {
  files.erase("model.safetensors");
  EXPECT_TRUE(is_refused([&] { fetch_weights(); }, {"owner/model", "safetensors format"}));
  commit = std::string(40, 'b');
  files.insert({{"1.safetensors", "one"}, {"2.safetensors", "two"}});
  files["model.safetensors.index.json"] = R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})";
  open().fetch_weights();
  EXPECT_EQ(read_file(open().folder() / "2.safetensors"), "two");
  EXPECT_EQ(storage.take_requests().size(), 2);
}

TEST_F(Hub, NoNameLeadsOutOfTheCache) {
  files.erase("model.safetensors");
  files["model.safetensors.index.json"] = R"({"weight_map": {"a": "../../../1.safetensors"}})";
  EXPECT_TRUE(is_refused([&] { fetch_weights(); }, {"not inside the model's folder"}));
  EXPECT_TRUE(is_refused([&] { open("../../x"); }, {"is no revision"}));
  EXPECT_TRUE(is_refused([&] { ModelFiles("../no-such-folder", "", settings); }, {"neither a folder nor a Hub name"}));

  fs::remove_all(root);
  always = http_response(200, fmt::format("X-Repo-Commit: {}\r\nETag: \"../../x\"\r\n", commit), "{}");
  EXPECT_NE(failure_of_fetch().find("lacks a valid commit, ETag or size"), std::string::npos);
  always = http_response(200, "X-Repo-Commit: ../../x\r\nETag: \"a\"\r\n", "{}");
  EXPECT_NE(failure_of_fetch().find("lacks a valid commit, ETag or size"), std::string::npos);
  EXPECT_FALSE(path_exists(root));
}

TEST_F(Hub, ResumesForAsLongAsBytesArrive) {
  bytes_before_hanging_up = 2;
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_EQ(ranges_asked(), (Strings{"", "bytes=2-", "bytes=4-", "bytes=6-", "bytes=8-"}));
}

TEST_F(Hub, ResumesWhatAnEarlierRunLeft) {
  resumes = false;
  bytes_before_hanging_up = 4;
  EXPECT_NE(failure_of_fetch().find("run again"), std::string::npos);
  EXPECT_EQ(ranges_asked().size(), settings.attempts);
  EXPECT_NE(notices.find("trying again in 0.002 s"), std::string::npos) << notices;
  EXPECT_FALSE(path_exists(open().folder() / "model.safetensors"));

  resumes = true;
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_EQ(ranges_asked(), (Strings{"bytes=4-", "bytes=8-"}));
}

TEST_F(Hub, StartsAgainIfTheServerCannotResume) {
  cache.write(root / "blobs" / (etag_of(weights) + ".burnish-partial"), "0123");
  resumes = false;
  EXPECT_EQ(fetch_weights(), weights);
}

TEST_F(Hub, TrustsNeitherAnotherProgramsPartialFileNorItsOwn) {
  const std::string holes(
      "01\0\0"
      "45",
      6);
  const fs::path theirs = cache.write(root / "blobs" / (etag_of(weights) + ".incomplete"), holes);
  cache.write(root / "blobs" / (etag_of(weights) + ".burnish-partial"), "0x");
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_EQ(ranges_asked(), (Strings{"bytes=2-", ""}));
  EXPECT_EQ(read_file(theirs), holes);
}

TEST_F(Hub, KeepsNothingOfAFileWithAnotherHash) {
  impostor = "9876543210";
  EXPECT_NE(failure_of_fetch().find("does not have the hash"), std::string::npos);
  EXPECT_FALSE(path_exists(root / "blobs" / etag_of(weights)));
  impostor.reset();
  EXPECT_EQ(fetch_weights(), weights);
}

TEST_F(Hub, WaitsForTheEndOfARateLimitAndQuotesTheHub) {
  always = http_response(429, "RateLimit: \"resolvers\";r=0;t=45\r\nX-Error-Message: Slow down\r\n");
  settings.notify = [](const std::string& line) { throw std::out_of_range(line); };  // Instead of the wait.
  try {
    open();
    ADD_FAILURE();
  } catch (const std::out_of_range& notice) {
    EXPECT_TRUE(std::string_view(notice.what()).ends_with("HTTP 429, \"Slow down\"; trying again in 45 s"))
        << notice.what();
  }
}

TEST_F(Hub, FetchesAnAdapterWithWhatDescribesIt) {
  EXPECT_TRUE(is_refused([&] { find_adapter("owner/model", settings); }, {"adapter_config.json", "an adapter"}));
  commit = std::string(40, 'b');
  const Strings names = {"adapter_config.json", "adapter_model.safetensors", "manifest.json",
                         "base_config.json",    "generation_config.json",    "tokenizer.model",
                         "chat_template.jinja"};
  for (const std::string& name : names) files[name] = name;
  const fs::path folder = find_adapter("owner/model", settings);
  for (const std::string& name : names) EXPECT_EQ(read_file(folder / name), name);
  EXPECT_FALSE(path_exists(folder / "model.safetensors"));
  EXPECT_EQ(find_adapter(cache.path(), settings), cache.path());
}

TEST_F(Hub, KeepsNothingOfAFileOfAnotherSize) {
  for (const char* content : {"short", "longer than the weights"}) {
    impostor = content;
    EXPECT_NE(failure_of_fetch().find("other than the 10 bytes"), std::string::npos);
  }
  impostor.reset();
  EXPECT_EQ(fetch_weights(), weights);
}

TEST_F(Hub, AnExceptionFromTheProgressCallbackStopsTheDownload) {
  settings.progress = [](const DownloadProgress&) { throw std::out_of_range("stop"); };
  EXPECT_THROW(open(), std::out_of_range);
  EXPECT_FALSE(path_exists(root / "refs/main"));
}

TEST_F(Hub, WaitsForAnotherProgramsDownload) {
  const fs::path path = cache.write(".locks" / root.filename() / (etag_of(weights) + ".lock"), "");
  std::optional<Descriptor> lock(std::in_place, path, O_RDWR);
  ASSERT_EQ(::flock(lock->get(), LOCK_EX), 0);
  settings.notify = [&](const std::string&) {
    cache.write(root / "blobs" / etag_of(weights), weights);
    lock.reset();
  };
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_TRUE(storage.take_requests().empty());
}

TEST_F(Hub, UsesTheCacheWhenTheHubIsDown) {
  always = http_response(503);
  EXPECT_NE(failure_of_fetch().find("HTTP 503"), std::string::npos);
  EXPECT_EQ(hub.take_requests().size(), settings.attempts);

  always.reset();
  fetch_weights();
  hub.take_requests();
  always = "";
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_EQ(hub.take_requests().size(), 1);
  EXPECT_TRUE(notices.ends_with("using the cached copy\n")) << notices;
}

TEST_F(Hub, OfflineMakesNoRequest) {
  const fs::path folder = open().folder();
  hub.take_requests();
  settings.offline = true;
  EXPECT_EQ(open().folder(), folder);
  EXPECT_EQ(open(commit).folder(), folder);
  EXPECT_TRUE(is_refused([&] { open("other"); }, {"`other` is not in the cache", "HF_HUB_OFFLINE"}));
  EXPECT_TRUE(is_refused([&] { fetch_weights(); }, {"weights", "HF_HUB_OFFLINE"}));
  EXPECT_TRUE(hub.take_requests().empty());
}

TEST_F(Hub, ExplainsGatedAndMissingModels) {
  settings.token = "";
  always = http_response(401, "X-Error-Code: GatedRepo\r\n");
  EXPECT_TRUE(is_refused([&] { open(); }, {"gated", hub.url() + "/owner/model", "set HF_TOKEN"}));
  always = http_response(401);
  EXPECT_TRUE(is_refused([&] { open(); }, {"no such model", "private"}));
  always = http_response(404, "X-Error-Code: RevisionNotFound\r\n");
  EXPECT_TRUE(is_refused([&] { open("v9"); }, {"no revision `v9`"}));
  always = http_response(404);
  EXPECT_TRUE(is_refused([&] { open(); }, {"no config.json"}));
  always = http_response(302, "Location: /again\r\n");
  EXPECT_NE(failure_of_fetch().find("redirects more than"), std::string::npos);
}

TEST_F(Hub, TakesAFolderAsItIs) {
  const fs::path folder = cache.write("mine/adapter_config.json", "{}").parent_path();
  EXPECT_TRUE(is_refused([&] { ModelFiles(folder, "", settings); }, {"no config.json", "lora_model_dir"}));
  cache.write("mine/config.json", "{}");
  const ModelFiles model(folder, "", settings);
  model.fetch_weights();
  EXPECT_EQ(model.folder(), folder);
  EXPECT_TRUE(hub.take_requests().empty());
}

TEST(HubSettings, ComeFromTheEnvironment) {
  const TemporaryFolder home;
  home.write("hf/token", "from-file\r\n");
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN",
                           "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
    ::unsetenv(name);
  }
  ::setenv("HOME", home.path().c_str(), 1);
  ::setenv("HF_HOME", "~/hf", 1);
  HubSettings settings = hub_settings_from_environment();
  EXPECT_EQ(settings.cache, home.path() / "hf/hub");
  EXPECT_EQ(settings.token, "from-file");
  EXPECT_FALSE(settings.offline);

  ::setenv("HF_TOKEN", "from-variable", 1);
  ::setenv("HF_HUB_CACHE", "elsewhere", 1);
  ::setenv("HF_HUB_OFFLINE", "True", 1);
  settings = hub_settings_from_environment();
  EXPECT_EQ(settings.cache, "elsewhere");
  EXPECT_EQ(settings.token, "from-variable");
  EXPECT_TRUE(settings.offline);
}

}  // namespace
}  // namespace burnish
