#include <algorithm>
#include <cstring>
#include <mutex>

#include "burnish/display.h"
#include "burnish/serve.h"
#include "commands/serve/image_reader.h"
#include "commands/serve/reply.h"
#include "core/error.h"
#include "generate/answer_options.h"
#include "io/notices.h"
#include "platform/shared_library.h"
#include "session/run_data.h"

namespace burnish {
namespace {

using namespace serve;

constexpr int kMostConnections = 320;
constexpr size_t kMostHeldBytes = kMostConnections * kMostTextBytes;
constexpr size_t kShortestKey = 8;

bool is_loopback(std::string_view host) {
  const bool is_number = host.find_first_not_of("0123456789.") == std::string_view::npos;
  return host == "localhost" || host == "::1" || (is_number && host.starts_with("127."));
}

/// "[::1]:8000" gives "::1".
std::string_view without_port(std::string_view host) {
  return host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
}

/// Its time does not tell how much of the guess was right.
bool is_same_secret(std::string_view guess, std::string_view secret) {
  unsigned differences = guess.size() == secret.size() ? 0 : 1;
  for (size_t i = 0; i < guess.size(); ++i)
    differences |= static_cast<unsigned char>(guess[i] ^ secret[i % secret.size()]);
  return differences == 0;
}

ServeOptions checked(ServeOptions options) {
  check_batch_size(options.batch_size);
  if (options.port < 0 || options.port > 65535) refuse("`port` must be from 0 to 65535, but is {}", options.port);
  if (!is_loopback(options.host) && options.api_key.size() < kShortestKey) {
    refuse("`host` is `{}`, which other machines can reach; give an `api_key` of at least {} characters", options.host,
           kShortestKey);
  }
  return options;
}

size_t most_body_bytes(bool takes_images) { return takes_images ? kMostImageBytes : kMostTextBytes; }

ServerReply refusal(int status, bool takes_images) {
  switch (status) {
    case 405:
      return error_reply(status, "only GET and POST are served");
    case 413:
      return error_reply(
          status, fmt::format("a request may have {}{}", format_bytes(most_body_bytes(takes_images)),
                              takes_images ? "; send fewer or smaller images" : ", since this server takes no images"));
    case 415:
      return error_reply(status, "the body must be JSON; send the header `Content-Type: application/json`");
    case 503:
      return error_reply(status, "too many large requests are under way; send it again later");
    default:
      return error_reply(status, "the request could not be read");
  }
}

std::unique_ptr<HttpServer> make_http_server(const ServerRules& rules) try {
  const SharedLibrary module(module_path("server"));
  return std::unique_ptr<HttpServer>(
      module.function<decltype(burnish_make_http_server)>("burnish_make_http_server")(rules));
} catch (const Error& error) {
  fail("cannot serve, because {}; install cpp-httplib", error.what());
}

}  // namespace

class Server::State {
 public:
  State(const ConfigSource& source, const ServeOptions& options, Observer& observer)
      : options_(checked(options)),
        observer_(observer),
        models_(source, options.base ? ChatOptions::Models::Base : ChatOptions::Models::Tuned, {options.context},
                observer),
        name_(printable(models_.has_result() ? model().model.run_config().output_dir.string() : models_.base_name())),
        images_(model(), options.image_urls) {
    try {
      model().see_images();
    } catch (const InputError& error) {
      serve_only_text(error);
    }
    const bool takes_images = model().processor.has_value();
    http_ = make_http_server({[this](const ServerRequest& request) { return turn_away(request); },
                              [this](const ServerRequest& request) { return answer(request); },
                              [takes_images](int status) { return refusal(status, takes_images); },
                              most_body_bytes(takes_images), kMostHeldBytes, kMostConnections});
  }
  ~State() { engine.stop("the server is stopping"); }

  /// A port that is taken shows before the weights are loaded. Until then, requests wait.
  void start() {
    std::unique_lock loading(reading_);
    errno = 0;
    port_ = http_->start(options_.host, static_cast<int>(options_.port));
    if (port_ == 0) {
      refuse("cannot listen on {} port {}: {}; choose another `port` or `host`", options_.host, options_.port,
             errno != 0 ? std::strerror(errno) : "there is no such address");
    }
    // Few conversations fill the context, and one that finds no pages waits for them.
    const int64_t texts = options_.batch_size > 0 ? options_.batch_size : best_texts_at_once(model().compute.info);
    load({.texts = texts, .mean = model().context / 4});
    observer_.on_status(model().session->plan().description());
    observer_.on_status(fmt::format("Serving {}{}, using {}", model().model.source().description(),
                                    model().processor ? " with its vision tower" : "", model().compute.description()));
  }

  ChatModel& model() { return models_.asked(); }
  void run() { engine.run(model(), notices_to(observer_)); }
  std::string url() const {
    const bool has_colons = options_.host.find(':') != std::string::npos;
    return fmt::format("http://{}:{}/v1", has_colons ? '[' + options_.host + ']' : options_.host, port_);
  }

  Engine engine;

 private:
  /// Only of a model that has a tower is it news that this cannot be used.
  void serve_only_text(const Error& cause) {
    RunModel& served = model().model;
    if (sight_of(served.run_config(), served.source(), served.config()))
      observer_.on_notice(fmt::format("only text is served, because {}", cause.what()));
    model().forget_images(cause.diagnostic());
  }

  /// With the vision tower, if that can be read and fits.
  void load(const GenerationDemand& demand) {
    if (model().processor) {
      try {
        return model().load(1, demand, observer_);
      } catch (const InputError& error) {
        model().forget_images();
        model().load(1, demand, observer_);
        return serve_only_text(error);
      }
    }
    model().load(1, demand, observer_);
  }

  /// Without a key, another name in `Host` means that a web page has pointed its own name at this machine.
  std::optional<ServerReply> turn_away(const ServerRequest& request) const {
    if (options_.api_key.empty() && !is_loopback(without_port(request.host)))
      return error_reply(403, "without a key, this server answers only to loopback names; start it with `api_key`");
    if (!options_.api_key.empty() && !is_same_secret(request.authorization, "Bearer " + options_.api_key))
      return error_reply(401, "the key is missing or wrong; send it as `Authorization: Bearer KEY`");
    return std::nullopt;
  }

  ServerReply answer(const ServerRequest& request) try {
    const std::string route = request.method + ' ' + request.path;
    if (route == "POST /v1/chat/completions") return complete(request, true);
    if (route == "POST /v1/completions") return complete(request, false);
    const Json card = Json::Object{{"id", name_}, {"object", "model"}, {"created", 0}, {"owned_by", "burnish"}};
    if (route == "GET /v1/models") return json_reply(Json::Object{{"object", "list"}, {"data", Json::Array(1, card)}});
    if (route == "GET /v1/models/" + name_) return json_reply(card);
    return error_reply(404, "the routes are GET /v1/models, POST /v1/chat/completions and POST /v1/completions");
  } catch (const InputError& error) {
    return error_reply(400, error.what());
  } catch (const std::exception& error) {
    return error_reply(500, error.what());
  }

  CompletionRequest read(std::string_view text, bool is_chat) {
    const std::scoped_lock lock(reading_);
    const Json body = parse_json(text, "the request");
    return read_request(JsonField(body, "the request"), is_chat, model());
  }

  ServerReply complete(const ServerRequest& sent, bool is_chat) {
    // An image is one long string, but many short values would take much memory once they were parsed.
    const auto starts_value = [](char byte) { return byte == ',' || byte == '[' || byte == '{'; };
    if (is_chat) check_chat_size(std::ranges::count_if(sent.body, starts_value), model().context);
    if (!is_chat && sent.body.size() > kMostTextBytes)
      return error_reply(413,
                         fmt::format("a request for a plain completion may have {}", format_bytes(kMostTextBytes)));
    CompletionRequest request = read(sent.body, is_chat);
    if (!request.unopened.images.empty()) images_.open(request);
    const auto job = std::make_shared<Job>(std::move(request));
    engine.submit(job);
    return completion_reply(job, name_, sent.is_awaited);
  }

  ServeOptions options_;
  Observer& observer_;
  AskedModels models_;
  std::string name_;
  ImageReader images_;
  std::mutex reading_;  ///< A text takes many times its size while it is rendered, so requests are read one at a time.
  int port_ = 0;
  std::unique_ptr<HttpServer> http_;  ///< Its threads use all the rest, so it goes first.
};

Server::Server(const ConfigSource& source, const ServeOptions& options, Observer& observer)
    : state_(std::make_unique<State>(source, options, observer)) {
  state_->start();
}

Server::~Server() = default;

std::string Server::url() const { return state_->url(); }

void Server::run() { state_->run(); }

void Server::stop() { state_->engine.stop("the server is stopping"); }

}  // namespace burnish
