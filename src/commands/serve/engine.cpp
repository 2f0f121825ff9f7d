#include "commands/serve/engine.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace burnish::serve {

void Job::post(Update update) {
  const std::scoped_lock lock(mutex_);
  updates_.push_back(std::move(update));
  if (request_.streams || updates_.back().ending) has_news_.notify_one();
}

void Job::fail(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  failure_ = reason;
  has_news_.notify_one();
}

std::vector<Update> Job::take(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  has_news_.wait_for(lock, patience, [&] { return !updates_.empty() || !failure_.empty(); });
  if (!failure_.empty()) throw Error(failure_);
  return std::exchange(updates_, {});
}

void Engine::submit(const std::shared_ptr<Job>& job) {
  const std::scoped_lock lock(mutex_);
  if (!stopped_for_.empty()) return job->fail(stopped_for_);
  std::erase_if(known_, [](const std::weak_ptr<Job>& one) { return one.expired(); });
  known_.push_back(job);
  arrived_.push_back(job);
  has_news_.notify_one();
}

void Engine::stop(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  stopped_for_ = reason;
  for (const std::weak_ptr<Job>& one : std::exchange(known_, {})) {
    if (const auto job = one.lock()) job->fail(reason);
  }
  has_news_.notify_one();
}

/// Nothing once it is stopped.
std::optional<std::vector<std::weak_ptr<Job>>> Engine::take_arrivals(bool waits) {
  std::unique_lock lock(mutex_);
  has_news_.wait(lock, [&] { return !waits || !arrived_.empty() || !stopped_for_.empty(); });
  return stopped_for_.empty() ? std::optional(std::exchange(arrived_, {})) : std::nullopt;
}

// With a seed, a request's draws do not depend on the requests before it.
void Engine::start(const std::shared_ptr<Job>& job, size_t choice, ChatModel& model, Generator& generator,
                   Tasks& tasks) {
  const CompletionRequest& request = job->request();
  if (choice >= request.choices()) return;
  const auto options = std::make_shared<const AnswerOptions>(request.options);
  AnswerRules rules = model.rules(*options);
  rules.seed = request.seed.value_or(rules.seed);
  rules.continues_text = !request.is_chat;
  auto answer = std::make_unique<Continuation>(generator, request.prompts[choice / request.choices_each], rules,
                                               request.seed ? choice : answers_++, request.images);
  const Generator::Id id = answer->id();
  tasks.emplace(id, Task{job, choice, options, std::move(answer)});
}

void Engine::run(ChatModel& model, const Notify& notify) {
  const Arena::Scope scope(model.session->trainer().device().arena());
  Generator generator(model.session->trainer());
  // No job has more choices under way than this, so that it cannot keep the others waiting.
  const auto share = static_cast<size_t>(std::max<int64_t>(1, generator.sizes().texts / 4));
  Tasks tasks;
  const auto guarded = [&](Job& job, const auto& work) {
    try {
      work();
      return true;
    } catch (const Error& error) {
      notify(fmt::format("a request has failed: {}", error.what()));
      job.fail(error.what());
      return false;
    }
  };
  while (const auto arrived = take_arrivals(tasks.empty())) {
    for (const std::weak_ptr<Job>& one : *arrived) {
      const std::shared_ptr<Job> job = one.lock();
      for (size_t choice = 0; job && choice < share; ++choice)
        guarded(*job, [&] { start(job, choice, model, generator, tasks); });
    }
    std::erase_if(tasks, [](const auto& entry) { return entry.second.job.expired(); });
    for (const Generator::Token& token : generator.step()) {
      const Task& task = tasks.at(token.text);
      const std::shared_ptr<Job> job = task.job.lock();
      const bool goes_on = job && guarded(*job, [&] { pass_on(token, task, *job, model); });
      if (goes_on && !task.answer->has_ended()) continue;
      if (goes_on) guarded(*job, [&] { start(job, task.choice + share, model, generator, tasks); });
      tasks.erase(token.text);
    }
  }
}

// Only at its end is it known whether a text is a call, or which of gpt-oss's messages is the reply.
void Engine::pass_on(const Generator::Token& token, const Task& task, Job& job, ChatModel& model) {
  Continuation& answer = *task.answer;
  Update update{.choice = task.choice, .text = answer.add(token)};
  const Json& tools = job.request().tools;
  const bool waits_for_end = !tools.is_null() || (job.request().is_chat && answer.text().has_channels());
  if (!answer.has_ended()) {
    if (!waits_for_end && !update.text.empty()) job.post(std::move(update));
    return;
  }
  if (waits_for_end) {
    CallingReply reply = model.reply_of(answer, tools);
    update.text = std::move(reply.content);
    update.calls = std::move(reply.calls);
  }
  const Answer whole = answer.answer();
  update.ending = whole.ending;
  update.tokens = std::ssize(whole.tokens);
  job.post(std::move(update));
}

}  // namespace burnish::serve
