#include "io/loopback_server.h"

#include <array>
#include <sstream>
#include <utility>

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/error.h"

namespace burnish {

std::string ReceivedRequest::header(std::string_view name) const {
  const std::string label = fmt::format("\r\n{}: ", name);
  const size_t place = text.find(label);
  if (place == std::string::npos) return "";
  const size_t start = place + label.size();
  return text.substr(start, text.find('\r', start) - start);
}

LoopbackServer::LoopbackServer(std::function<std::string(const ReceivedRequest&)> answer)
    : answer_(std::move(answer)), socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(socket_, generic, size) != 0 || ::listen(socket_, 8) != 0 || ::getsockname(socket_, generic, &size) != 0) {
    fail("cannot listen on the loopback interface");
  }
  url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = ::accept(socket_, nullptr, nullptr)) >= 0; ::close(connection)) {
      serve(connection);
    }
  });
}

LoopbackServer::~LoopbackServer() {
  ::shutdown(socket_, SHUT_RDWR);  // Ends the wait in accept.
  thread_.join();
  ::close(socket_);
}

std::vector<ReceivedRequest> LoopbackServer::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

void LoopbackServer::serve(int connection) {
  ReceivedRequest request;
  std::array<char, 4096> buffer{};
  while (!request.text.ends_with("\r\n\r\n")) {
    const ssize_t count = ::read(connection, buffer.data(), buffer.size());
    if (count <= 0) return;
    request.text.append(buffer.data(), count);
  }
  std::istringstream(request.text) >> request.method >> request.path;
  std::string response = answer_(request);
  if (request.method == "HEAD" && !response.empty()) response.resize(response.find("\r\n\r\n") + 4);
  {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
  }
  ::send(connection, response.data(), response.size(), MSG_NOSIGNAL);
}

std::string http_response(int status, std::string_view headers, std::string_view body) {
  return fmt::format("HTTP/1.1 {} Status\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", status, body.size(),
                     headers, body);
}

}  // namespace burnish
