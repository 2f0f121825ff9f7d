#include "session/teacher.h"

#include <algorithm>

#include "core/error.h"
#include "images/processor.h"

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

/// Both models read the same tokens and pixels. Only what their towers make of a pixel's value may differ.
bool takes_same_images(const RunModel& teacher, const RunModel& student, const ImageOptions& options) {
  const ImageProcessor own = ImageProcessor::read(teacher.folder(), options);
  const ImageProcessor students = ImageProcessor::read(student.folder(), options);
  return own.rule == students.rule && own.token_side == students.token_side && own.tokens == students.tokens;
}

}  // namespace

Teacher::Teacher(const RunConfig& config, RunModel& student, Observer& observer) {
  const Setting& key = *config.settings.find("trl")->find("teacher_model");
  try {
    model_.emplace(config_of_teacher(config), Purpose::Compare, observer, student.config().decoder.vocabulary);
    if (student.config().decoder.tower) model_->see_images(config.data.images);
  } catch (const InputError& error) {
    key.reject(fmt::format("cannot be used: {}", error.diagnostic().problem));
  }
  if (student.config().decoder.tower && !takes_same_images(*model_, student, config.data.images))
    key.reject("turns images into other tokens than the student does; choose a teacher with the same processor");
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
                    .largest_image = student.largest_image,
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
