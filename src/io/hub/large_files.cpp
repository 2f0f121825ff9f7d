#include "io/hub/large_files.h"

#include <algorithm>
#include <map>
#include <optional>

#include "core/arithmetic.h"
#include "core/error.h"

namespace burnish {
namespace {

constexpr std::string_view kLfsJson = "application/vnd.git-lfs+json";

/// What the Hub wants done with one file.
struct Transfer {
  std::string url;  ///< Takes the file; or if there are parts, the list of them. Empty if the file is there.
  int64_t part_bytes = 0;
  std::map<int64_t, std::string> part_urls;  ///< By number.
  std::string verify_url;
  std::optional<HttpResponse> refusal;
};

class LargeFile {
 public:
  LargeFile(UploadClient& client, const UploadFile& file, const std::string& sha256)
      : client_(client), file_(file), sha256_(sha256), purpose_("the upload of " + file.name()) {}

  void store(std::string_view repository, std::string_view branch) {
    const Json object = Json::Object{{"oid", sha256_}, {"size", file_.size()}};
    const std::string batch = Json(Json::Object{{"operation", "upload"},
                                                {"transfers", Json::Array{"basic", "multipart"}},
                                                {"objects", Json::Array(1, object)},
                                                {"hash_algo", "sha256"},
                                                {"ref", Json::Object{{"name", branch}}}})
                                  .dump();
    const HubCall call{purpose_, fmt::format("{}{}.git/info/lfs/objects/batch", client_.endpoint(), repository), "POST",
                       batch, kLfsJson};
    Transfer transfer;
    client_.read(call, client_.send(call), [&](const JsonField& answer) { transfer = read_transfer(answer); });
    if (transfer.refusal) client_.reject(call, *transfer.refusal);
    if (transfer.url.empty()) return;

    if (transfer.part_urls.empty()) {
      put(transfer.url, 0, file_.size());
    } else {
      put_parts(transfer);
    }
    if (!transfer.verify_url.empty()) client_.require({purpose_, transfer.verify_url, "POST", object.dump()});
    client_.report({file_.name(), file_.size(), file_.size()});
  }

 private:
  /// A mirror passes on the Hub's own URLs, which are to go through it too.
  std::string url_in(const JsonField& action) const {
    const std::string usual = HubSettings().endpoint + '/';
    const std::string& url = action["href"].string();
    return url.starts_with(usual) ? client_.endpoint() + url.substr(usual.size()) : url;
  }

  Transfer read_transfer(const JsonField& answer) const {
    const std::vector<JsonField> objects = answer["objects"].items();
    if (objects.size() != 1 || objects[0]["oid"].string() != sha256_) answer["objects"].reject("is not this file");
    Transfer transfer;
    if (const JsonField error = objects[0]["error"]) {
      transfer.refusal = {.status = static_cast<int>(error["code"].integer_in(0, 999)),
                          .error_body = error.json().dump()};
      return transfer;
    }
    const JsonField actions = objects[0]["actions"];
    if (!actions["upload"]) return transfer;
    transfer.url = url_in(actions["upload"]);
    if (actions["verify"]) transfer.verify_url = url_in(actions["verify"]);
    const JsonField header = actions["upload"]["header"];
    const JsonField size = header["chunk_size"];
    if (!size) return transfer;
    transfer.part_bytes = std::min(size.is<int64_t>() ? size.integer() : leading_number(size.string()), file_.size());
    for (const auto& [key, url] : header.members()) {
      if (key.find_first_not_of("0123456789") == std::string_view::npos)
        transfer.part_urls[leading_number(key)] = url.string();
    }
    if (transfer.part_bytes <= 0 || std::ssize(transfer.part_urls) != ceil_div(file_.size(), transfer.part_bytes))
      header.reject("has not one URL for each part");
    return transfer;
  }

  /// Returns the ETag.
  std::string put(const std::string& url, int64_t first, int64_t count) {
    constexpr int64_t kBytesKept = int64_t{8} << 20;
    const std::string_view piece = file_.content().substr(first, count);
    int64_t released = 0;
    const auto on_sent = [&](int64_t sent) {
      if (sent < released || sent >= released + kBytesKept) {
        file_.release(piece.substr(0, sent));
        released = sent;
      }
      client_.report({file_.name(), std::min(first + sent, file_.size() - 1), file_.size()});
    };
    const HubAnswer answer = client_.require({purpose_, url, "PUT", piece, "", true, on_sent});
    file_.release(piece);
    return answer.header("etag");
  }

  void put_parts(const Transfer& transfer) {
    Json::Array parts;
    for (const auto& [number, url] : transfer.part_urls) {
      const std::string etag = put(url, std::ssize(parts) * transfer.part_bytes, transfer.part_bytes);
      if (etag.empty()) fail("{}: a part was stored without an ETag; check HF_ENDPOINT and any proxy", file_.name());
      parts.emplace_back(Json::Object{{"partNumber", parts.size() + 1}, {"etag", etag}});
    }
    const std::string list = Json(Json::Object{{"oid", sha256_}, {"parts", std::move(parts)}}).dump();
    client_.require({purpose_, transfer.url, "POST", list, kLfsJson, true});
  }

  UploadClient& client_;
  const UploadFile& file_;
  const std::string& sha256_;
  std::string purpose_;
};

}  // namespace

void store_large_file(UploadClient& client, std::string_view repository, std::string_view branch,
                      const UploadFile& file, const std::string& sha256) {
  LargeFile(client, file, sha256).store(repository, branch);
}

}  // namespace burnish
