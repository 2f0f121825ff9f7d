#include "session/teacher.h"

#include <algorithm>

#include "core/error.h"

namespace burnish {
namespace {

/// Larger passes would be a little faster, but their memory is better left to the student.
constexpr int64_t kPassTokens = 4096;

RunConfig config_of_teacher(RunConfig config) {
  config.base_model = config.grpo.teacher;
  config.revision.clear();
  config.lora_model_dir.clear();
  config.model_changes.clear();
  config.tokenizer = {};
  return config;
}

}  // namespace

Teacher::Teacher(const RunConfig& config, RunModel& student, Observer& observer) {
  const Setting& key = *config.settings.find("trl")->find("teacher_model");
  try {
    model_.emplace(config_of_teacher(config), Purpose::Compare, observer, student.config().decoder.vocabulary);
  } catch (const InputError& error) {
    key.reject(fmt::format("cannot be used: {}", error.diagnostic().problem));
  }
  const Tokenizer& own = model_->tokenizer().tokenizer();
  const Tokenizer& students = student.tokenizer().tokenizer();
  for (int32_t id = 0; id < students.size(); ++id) {
    if (students.token(id).empty() || own.token(id) == students.token(id)) continue;
    key.reject(fmt::format("has `{}` as token {}, where the student has `{}`; choose a teacher with the same tokenizer",
                           own.token(id), id, students.token(id)));
  }
}

void Teacher::plan_beside(const Compute& compute, Needs& student, const Notify& notify) {
  const Needs needs{.longest_sample = student.longest_sample,
                    .step_tokens = std::min(student.step_tokens, kPassTokens),
                    .preference = {.method = Method::Grpo, .beta = 0},
                    .trainer = {.trains = false,
                                .sharding = {.ranks = student.trainer.sharding.ranks},
                                .ranks = student.trainer.ranks},
                    .budget = student.budget,
                    .use = student.use,
                    .own_notices = student.own_notices};
  plan_ = plan_session(compute, *model_, needs, notify);
  student.teacher_bytes = plan_.memory.arena_bytes();
}

Executor& Teacher::executor() {
  if (!session_) session_.emplace(plan_, *model_).trainer().prepare();
  return session_->trainer();
}

}  // namespace burnish
