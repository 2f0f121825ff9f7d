// Between the threads that talk to clients and the one that runs the model.
#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

#include "commands/serve/request.h"

namespace burnish::serve {

/// News of one of a request's choices.
struct Update {
  size_t choice = 0;
  std::string text;
  std::optional<Answer::Ending> ending{};  ///< The rest come with this.
  std::vector<ToolCall> calls{};
  int64_t tokens = 0;
};

/// A request under way. The engine drops it once the client's side has let go of it.
class Job {
 public:
  explicit Job(CompletionRequest request) : request_(std::move(request)) {}

  const CompletionRequest& request() const { return request_; }

  void post(Update update);
  void fail(const std::string& reason);
  /// Waits up to so long for news. Throws an Error if the job has failed.
  std::vector<Update> take(std::chrono::milliseconds patience);

 private:
  CompletionRequest request_;
  std::mutex mutex_;
  std::condition_variable has_news_;
  std::vector<Update> updates_;
  std::string failure_;
};

class Engine {
 public:
  /// These two are for any thread.
  void submit(const std::shared_ptr<Job>& job);
  /// Every job fails from now on.
  void stop(const std::string& reason);

  /// Answers jobs until it is stopped. The model must be loaded.
  void run(ChatModel& model, const Notify& notify);

 private:
  /// One choice of a job.
  struct Task {
    std::weak_ptr<Job> job;
    size_t choice = 0;
    std::shared_ptr<const AnswerOptions> options;
    std::unique_ptr<Continuation> answer;
  };
  using Tasks = std::map<Generator::Id, Task>;

  std::optional<std::vector<std::weak_ptr<Job>>> take_arrivals(bool waits);
  void start(const std::shared_ptr<Job>& job, size_t choice, ChatModel& model, Generator& generator, Tasks& tasks);
  static void pass_on(const Generator::Token& token, const Task& task, Job& job, ChatModel& model);

  std::mutex mutex_;
  std::condition_variable has_news_;
  std::vector<std::weak_ptr<Job>> arrived_;
  std::vector<std::weak_ptr<Job>> known_;
  std::string stopped_for_;
  uint64_t answers_ = 0;
};

}  // namespace burnish::serve
