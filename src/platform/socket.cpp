#include "platform/socket.h"

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <vector>

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "core/error.h"
#include "platform/descriptor.h"

namespace burnish {
namespace {

struct Endpoint {
  sockaddr_storage storage{};
  socklen_t size = 0;

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

/// Those of IPv4 come first, so that machines with and without IPv6 choose alike.
std::vector<Endpoint> resolve(const SocketAddress& address, std::string& problem) {
  if (address.port == 0) {  // Linux's abstract names start with a zero byte, and leave no file behind.
    Endpoint endpoint;
    auto& local = reinterpret_cast<sockaddr_un&>(endpoint.storage);
    local.sun_family = AF_UNIX;
    endpoint.size = offsetof(sockaddr_un, sun_path) + 1 + address.host.copy(local.sun_path + 1, 100);
    return {endpoint};
  }
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    problem = ::gai_strerror(error);
    return {};
  }
  std::vector<Endpoint> endpoints;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
      if (one->ai_family != family) continue;
      Endpoint& endpoint = endpoints.emplace_back(Endpoint{.size = one->ai_addrlen});
      std::memcpy(&endpoint.storage, one->ai_addr, one->ai_addrlen);
    }
  }
  ::freeaddrinfo(found);
  return endpoints;
}

void turn_on(int number, int level, int option) {
  const int on = 1;
  ::setsockopt(number, level, option, &on, sizeof on);
}

bool is_another_users(int number) {
  sockaddr_storage own{};
  socklen_t size = sizeof own;
  if (::getsockname(number, reinterpret_cast<sockaddr*>(&own), &size) == 0 && own.ss_family != AF_UNIX) return false;
  ucred peer{};
  size = sizeof peer;
  return ::getsockopt(number, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != ::geteuid();
}

}  // namespace

std::string SocketAddress::text() const {
  return port == 0 ? fmt::format("the local socket {}", host) : fmt::format("{}:{}", host, port);
}

bool SocketAddress::hides_loopback() const {
  if (port == 0 || host == "localhost" || host.starts_with("127.") || host == "::1") return false;
  std::string problem;
  const std::vector<Endpoint> endpoints = resolve(*this, problem);
  if (endpoints.empty()) return false;
  const sockaddr_storage& first = endpoints.front().storage;
  if (first.ss_family == AF_INET6) return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6&>(first).sin6_addr);
  return ntohl(reinterpret_cast<const sockaddr_in&>(first).sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

Socket::Socket(int number) : descriptor_(std::make_shared<Descriptor>(number)) {
  const timeval limit{.tv_sec = 5};  // It bounds connecting too.
  ::setsockopt(number, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  turn_on(number, IPPROTO_TCP, TCP_NODELAY);
}

Socket Socket::listen(const SocketAddress& address) {
  std::string problem;
  for (const Endpoint& endpoint : resolve(address, problem)) {
    const int number = ::socket(endpoint.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    Socket socket(number);
    turn_on(number, SOL_SOCKET, SO_REUSEADDR);
    if (::bind(number, endpoint.get(), endpoint.size) == 0 && ::listen(number, SOMAXCONN) == 0) return socket;
    problem = std::strerror(errno);
    if (errno == EADDRINUSE) break;
  }
  fail("cannot listen on {} ({})", address.text(), problem);
}

Socket Socket::connect(const SocketAddress& address, std::string& problem) {
  for (const Endpoint& endpoint : resolve(address, problem)) {
    const int number = ::socket(endpoint.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    Socket socket(number);
    const bool is_connected = ::connect(number, endpoint.get(), endpoint.size) == 0;
    if (is_connected && !is_another_users(number)) return socket;
    problem = is_connected ? "it belongs to another user" : std::strerror(errno == EINPROGRESS ? ETIMEDOUT : errno);
  }
  return {};
}

void Socket::wait_for_any(std::span<const Socket> sockets, std::chrono::milliseconds time) {
  std::vector<pollfd> watched;
  for (const Socket& socket : sockets) {
    if (socket) watched.push_back({.fd = socket.descriptor_->get(), .events = POLLIN});
  }
  ::poll(watched.data(), watched.size(), static_cast<int>(time.count()));
}

Socket Socket::accept() const {
  const int number = ::accept4(descriptor_->get(), nullptr, nullptr, SOCK_CLOEXEC);
  if (number < 0) return {};
  const Socket socket(number);
  return is_another_users(number) ? Socket() : socket;
}

void Socket::send(std::string_view bytes) const {
  while (descriptor_ && !bytes.empty()) {
    const ssize_t count = ::send(descriptor_->get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return stop_sending();  // Nothing may follow half a message.
    if (count > 0) bytes.remove_prefix(count);
  }
}

bool Socket::receive(std::string& bytes) const {
  std::array<char, 16384> buffer{};
  const ssize_t count = ::recv(descriptor_->get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count > 0) bytes.append(buffer.data(), count);
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

void Socket::stop_sending() const {
  if (descriptor_) ::shutdown(descriptor_->get(), SHUT_WR);
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace burnish
