#include "session/user_functions.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>

#include "core/error.h"
#include "io/json_field.h"
#include "platform/child_process.h"
#include "platform/socket.h"
#include "platform/system.h"

namespace burnish {
namespace {

constexpr const char* kServer =
#include "functions_server.inc"
    ;

constexpr double kLeastImportSeconds = 600;
constexpr size_t kLongestReply = size_t{256} << 20;

using Clock = std::chrono::steady_clock;

Json with_problem(std::string problem) { return Json::Object{{"problem", std::move(problem)}}; }

}  // namespace

class UserFunctions::Child {
 public:
  /// It gets a moment to end by itself, so that the user's files are closed.
  ~Child() {
    socket_.stop_sending();
    if (is_idle_) process_.status(Clock::now() + std::chrono::seconds(2));
  }

  bool is_idle() const { return is_idle_; }

  Json ask(const std::string& request, double seconds, const std::function<bool()>& gives_up) {
    const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
    const auto slow = Clock::now() + std::chrono::seconds(2);
    is_idle_ = false;
    socket_.send(request + '\n');
    std::string reply;
    while (!reply.ends_with('\n')) {
      if (Clock::now() > deadline) return Json::Object{{"timed_out", true}};
      if (Clock::now() > slow && gives_up && gives_up())
        return Json::Object{{"cut_short", true}, {"problem", "was cut short"}};
      if (reply.size() > kLongestReply) return with_problem(fmt::format("gave over {} MiB", kLongestReply >> 20));
      Socket::wait_for_any({socket_ ? &socket_ : &listener_, 1}, std::chrono::milliseconds(50));
      const size_t received = reply.size();
      if (!socket_) {
        socket_ = listener_.accept();
        if (socket_) socket_.send(request + '\n');
      }
      if (socket_) socket_.receive(reply);
      if (reply.size() > received) continue;
      if (const auto status = process_.status(Clock::now() + std::chrono::milliseconds(10))) return after_end(*status);
    }
    is_idle_ = true;
    return parse_json(reply, "the reply of a Python function");
  }

 private:
  Json after_end(int status) const {
    if (socket_) return with_problem(fmt::format("ended its process with status {}", status));
    return with_problem(
        fmt::format("needs Python 3.10 or later, but `{}` ended with status {} (BURNISH_PYTHON can name another)",
                    python_, status));
  }

  std::string python_ = environment_variable("BURNISH_PYTHON").value_or("python3");
  std::string address_ = fmt::format("burnish-functions-{:x}-{:x}", std::random_device()(), std::random_device()());
  Socket listener_ = Socket::listen({address_});
  ChildProcess process_{"/usr/bin/env", {"env", python_, "-c", kServer, address_}, {}};
  Socket socket_;
  bool is_idle_ = false;
};

UserFunctions::UserFunctions(Observer& observer, double seconds) : observer_(observer), seconds_(seconds) {}

UserFunctions::~UserFunctions() = default;

Json UserFunctions::ask(std::string_view kind, std::span<const std::string> names, Json request, double seconds) {
  request.set("kind", kind);
  request.set("names", Json::Array(names.begin(), names.end()));
  request.set("seconds", seconds);
  const std::string text = request.dump();
  Json reply;
  if (const std::optional<std::string> own = observer_.call_function(text)) {
    reply = parse_json(*own, "the reply of a function");
  } else {
    if (!child_) child_ = std::make_unique<Child>();
    reply = child_->ask(text, seconds, gives_up_);
    if (!child_->is_idle()) {
      child_.reset();
      loaded_.clear();
    }
  }
  if (reply.find("timed_out") == nullptr) return reply;
  return with_problem(fmt::format("took longer than {} s, which is `trl.reward_timeout`", seconds));
}

Json UserFunctions::import_once(const std::string& name) {
  if (loaded_.contains(name)) return {};
  Json reply = ask("load", {&name, 1}, {}, std::max(seconds_, kLeastImportSeconds));
  if (reply.find("problem") == nullptr) loaded_.insert(name);
  return reply;
}

void UserFunctions::load(const std::string& name, const std::string& place) {
  const Json reply = import_once(name);
  if (const JsonField problem = JsonField(reply, name)["problem"]) {
    refuse("{}: `{}` {}; it must be `module.function`, with the module in the working folder or installed", place, name,
           problem.string());
  }
}

Json UserFunctions::call(std::string_view kind, std::span<const std::string> names, Json request) {
  for (const std::string& name : names) {
    if (Json reply = import_once(name); reply.find("problem") != nullptr) return reply;
  }
  return ask(kind, names, std::move(request), seconds_);
}

}  // namespace burnish
