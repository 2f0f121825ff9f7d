#include "session/fresh_start.h"

namespace burnish {
namespace {

bool is_derived(const Parameter& parameter) {
  return parameter.gradient && (parameter.role == Role::Magnitudes || parameter.role == Role::TokenRows);
}

}  // namespace

FreshStart::FreshStart(Trainer& trainer) {
  for (const Parameter& parameter : trainer.decoder().parameters().all()) {
    if (is_derived(parameter)) derived_.push_back(trainer.device().read(parameter.value));
  }
}

void FreshStart::restore(Trainer& trainer, RunModel& model, uint64_t seed) const {
  const Parameters& parameters = trainer.decoder().parameters();
  start_adapters(trainer.device(), parameters, seed);
  auto kept = derived_.begin();
  for (const Parameter& parameter : parameters.all()) {
    if (is_derived(parameter)) trainer.device().write(*kept++, parameter.value);
  }
  model.reload_trained(trainer);
  trainer.optimizer().reset(trainer.device());
  trainer.ranks().exchange();  // Reading may take longer than a collective may.
}

}  // namespace burnish
