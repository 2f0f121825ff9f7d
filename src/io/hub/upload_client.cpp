#include "io/hub/upload_client.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace burnish {

UploadClient::UploadClient(std::string subject, const HubSettings& settings)
    : subject_(std::move(subject)), settings_(settings), connection_(settings) {}

void UploadClient::report(const DownloadProgress& progress) const {
  if (settings_.progress) settings_.progress(progress);
}

HubAnswer UploadClient::send_once(const HubCall& call) {
  constexpr std::chrono::seconds kPatience{120};  // The Hub is silent while it joins parts or commits.
  HubAnswer answer;
  HttpRequest request = connection_.request_for(call.url);
  if (call.method != "GET") {
    request.timeout = std::max(request.timeout, kPatience);
    request.method = call.method;
    request.body = call.body;
    request.may_repeat = call.may_repeat;
    request.headers.push_back(fmt::format("Content-Type: {}", call.content_type));  // An empty one is not sent.
    if (call.content_type.ends_with("lfs+json"))
      request.headers.push_back(fmt::format("Accept: {}", call.content_type));
  }
  request.on_body = [&](const HttpResponse& /*response*/, std::string_view bytes) {
    if (answer.body.append(bytes).size() <= kMaxPageBytes) return;
    fail("{}: answers with more than {} MiB; check HF_ENDPOINT and any proxy", endpoint(), kMaxPageBytes >> 20);
  };
  request.on_tick = [&](int64_t sent) { call.on_sent ? call.on_sent(sent) : report(); };
  static_cast<HttpResponse&>(answer) =
      call.is_signed ? connection_.send_without_token(request) : connection_.send(request);
  return answer;
}

void UploadClient::back_off(const HubCall& call, const HubAnswer& answer, int failures) const {
  if (failures >= settings_.attempts) {
    fail("{}: {} failed {} times at {} ({}); check the network and push again, which skips the files that arrived",
         subject_, call.purpose, failures, endpoint(), connection_.describe(answer));
  }
  connection_.back_off(fmt::format("{}: {}", subject_, call.purpose), answer, failures, [this] { report(); });
}

HubAnswer UploadClient::send(const HubCall& call) {
  for (int failures = 1;; ++failures) {
    HubAnswer answer = send_once(call);
    if (!is_worth_retrying(answer)) return answer;
    back_off(call, answer, failures);
  }
}

HubAnswer UploadClient::require(const HubCall& call) {
  HubAnswer answer = send(call);
  if (!answer.is_ok()) reject(call, answer);
  return answer;
}

void UploadClient::reject(const HubCall& call, const HttpResponse& answer) const {
  const std::string reason = connection_.describe(answer);
  if (!call.is_signed && answer.status == 401) {
    refuse("{}: {} refuses the token ({}); set HF_TOKEN to a valid token that may write", subject_, endpoint(), reason);
  }
  if (!call.is_signed && (answer.status == 403 || answer.status == 404)) {
    refuse("{}: {} denies {} ({}); check the name and its owner, and that the token may write there", subject_,
           endpoint(), call.purpose, reason);
  }
  fail("{}: {} failed at {} ({}); push again, which skips the files that arrived", subject_, call.purpose, endpoint(),
       reason);
}

void UploadClient::read(const HubCall& call, const HubAnswer& answer,
                        const std::function<void(const JsonField&)>& use) const {
  if (!answer.is_ok()) reject(call, answer);
  try {
    const Json json = parse_json(answer.body, "its answer");
    use(JsonField(json, "its answer"));
  } catch (const InputError& error) {
    const bool quotes_token = std::string_view(error.what()).find(settings_.token) != std::string_view::npos;
    fail("{}: does not answer {} as the Hub does ({}); check HF_ENDPOINT and any proxy", endpoint(), call.purpose,
         quotes_token ? "it quotes the token" : error.what());
  }
}

}  // namespace burnish
