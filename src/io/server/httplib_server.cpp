#include <atomic>
#include <filesystem>
#include <memory>
#include <thread>
#include <utility>

#include <httplib.h>
#include <netdb.h>
#include <poll.h>

#include "io/server/server.h"

namespace burnish {
namespace {

using httplib::Request;
using httplib::Response;
using Handled = httplib::Server::HandlerResponse;

constexpr int kPatienceSeconds = 30;

/// Whether a socket's end, which `name_of` gives, is at this address and port.
bool has_end(int socket, decltype(::getpeername) name_of, const std::string& address, int port) {
  sockaddr_storage storage{};
  auto* end = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  char host[NI_MAXHOST];
  char service[NI_MAXSERV];
  return name_of(socket, end, &size) == 0 &&
         ::getnameinfo(end, size, host, sizeof(host), service, sizeof(service), NI_NUMERICHOST | NI_NUMERICSERV) == 0 &&
         address == host && std::to_string(port) == service;
}

/// The library tells whether a client has gone only after the status is sent, and keeps the socket to itself. So that
/// is found by its two ends, which it has no more after a reset.
std::optional<int> socket_of(const Request& request) {
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int socket = std::stoi(entry.path().filename());
    if (has_end(socket, ::getpeername, request.remote_addr, request.remote_port) &&
        has_end(socket, ::getsockname, request.local_addr, request.local_port))
      return socket;
  }
  return std::nullopt;
}

bool is_open(int socket) {
  pollfd watched{.fd = socket, .events = POLLRDHUP};
  return ::poll(&watched, 1, 0) <= 0;
}

/// A request's share of the bytes that the server holds.
class Claim {
 public:
  explicit Claim(std::atomic<size_t>& total) : total_(total) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { release(); }

  /// Returns the new total.
  size_t add(size_t bytes) {
    own_ += bytes;
    return total_ += bytes;
  }
  void release() { total_ -= std::exchange(own_, 0); }

 private:
  std::atomic<size_t>& total_;
  size_t own_ = 0;
};

class HttplibServer final : public HttpServer {
 public:
  explicit HttplibServer(ServerRules rules) : rules_(std::move(rules)) {
    server_.new_task_queue = [this] { return new httplib::ThreadPool(rules_.most_connections); };
    server_.set_tcp_nodelay(true).set_read_timeout(kPatienceSeconds).set_write_timeout(kPatienceSeconds);
    // The library's own choice would let a second server share the port, and take half of the requests.
    server_.set_socket_options([this](socket_t socket) {
      const int on = 1;
      ::setsockopt(socket_ = socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    server_.set_pre_routing_handler(screen);
    server_.set_error_handler(httplib::Server::Handler([this](const Request& /*request*/, Response& response) {
      if (response.body.empty()) fill(response, rules_.refuse(response.status));
    }));
    server_.Get(".*", [this](const Request& request, Response& response) {
      const ServerRequest head = head_of(request);
      const std::optional<ServerReply> refusal = rules_.turn_away(head);
      fill(response, refusal ? *refusal : rules_.answer(head));
    });
    server_.Post(".*", [this](const Request& request, Response& response, const httplib::ContentReader& read) {
      receive(request, response, read);
    });
  }

  ~HttplibServer() override {
    if (!listener_.joinable()) return;
    while (!server_.is_running() && !has_ended_) std::this_thread::yield();  // Until then it would not hear.
    server_.stop();
    listener_.join();
  }

  int start(const std::string& host, int port) override {
    if (port == 0) {
      port = server_.bind_to_any_port(host);
    } else if (!server_.bind_to_port(host, port)) {
      return 0;
    }
    if (port <= 0) return 0;
    ::listen(socket_, SOMAXCONN);  // The library's queue holds five, so a burst of clients would wait for seconds.
    listener_ = std::thread([this] {
      server_.listen_after_bind();
      has_ended_ = true;
    });
    return port;
  }

 private:
  /// Before any body is read. A web page cannot send JSON to another site without asking first.
  static Handled screen(const Request& request, Response& response) {
    const bool is_post = request.method == "POST";
    constexpr std::string_view kJson = "application/json";
    const bool is_json =
        ::strncasecmp(request.get_header_value("Content-Type").c_str(), kJson.data(), kJson.size()) == 0;
    if (request.method == "GET" || (is_post && is_json)) return Handled::Unhandled;
    response.status = is_post ? 415 : 405;
    response.set_header("Connection", "close");
    return Handled::Handled;
  }

  /// The limit counts what arrives, however it is cut or compressed. A body that is a little too long is read to its
  /// end, since a client that is still sending would miss the reply.
  void receive(const Request& request, Response& response, const httplib::ContentReader& read) {
    ServerRequest whole = head_of(request);
    std::optional<ServerReply> refusal = rules_.turn_away(whole);
    const auto claim = std::make_shared<Claim>(held_bytes_);
    size_t size = 0;
    const bool is_read = read([&](const char* data, size_t count) {
      size += count;
      if (size <= rules_.most_body_bytes && !refusal) {
        whole.body.append(data, count);
        if (claim->add(count) > rules_.most_held_bytes) {
          refusal = rules_.refuse(503);
          std::string().swap(whole.body);
          claim->release();
        }
      }
      return size <= 8 * rules_.most_body_bytes;
    });
    whole.is_awaited = [&request, socket = std::optional<int>()]() mutable {
      if (!socket) socket = socket_of(request);
      return socket && is_open(*socket);
    };
    if (is_read && size <= rules_.most_body_bytes)
      return fill(response, refusal ? *refusal : rules_.answer(whole), claim);
    response.status = size > rules_.most_body_bytes ? 413 : 400;
    response.set_header("Connection", "close");
  }

  static ServerRequest head_of(const Request& request) {
    return {request.method, request.path, request.get_header_value("Host"), request.get_header_value("Authorization")};
  }

  static void fill(Response& response, ServerReply reply, const std::shared_ptr<Claim>& claim = nullptr) {
    response.status = reply.status;
    if (!reply.stream) return response.set_content(reply.body, reply.content_type);
    response.set_chunked_content_provider(
        reply.content_type, [stream = std::move(reply.stream), claim](size_t /*offset*/, httplib::DataSink& sink) {
          const bool is_whole = stream([&](std::string_view piece) {
            return sink.is_writable() && (piece.empty() || sink.write(piece.data(), piece.size()));
          });
          if (is_whole) sink.done();
          return is_whole;
        });
  }

  ServerRules rules_;
  std::atomic<size_t> held_bytes_ = 0;
  httplib::Server server_;
  socket_t socket_ = INVALID_SOCKET;
  std::atomic<bool> has_ended_ = false;
  std::thread listener_;
};

}  // namespace
}  // namespace burnish

burnish::HttpServer* burnish_make_http_server(const burnish::ServerRules& rules) {
  return new burnish::HttplibServer(rules);
}
