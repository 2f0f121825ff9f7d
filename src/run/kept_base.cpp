#include "run/kept_base.h"

#include "config/keys.h"

namespace burnish {
namespace {

/// Whichever line of whichever file asks for it.
DeviceConfig without_places(DeviceConfig device) {
  device.place = device.limit_place = device.products_place = device.products_setting = "";
  return device;
}

}  // namespace

std::string model_signature(const RunConfig& config) {
  Json::Object values;
  for (const Key& key : key_table()) {
    const Setting* setting = config.settings.find(key.description.name);
    if (setting != nullptr && key.effect.is_models) values.emplace_back(setting->key, setting->json());
  }
  return Json(std::move(values)).dump();
}

TrainResult KeptBase::train(RunRanks& processes) {
  processes_ = &processes;
  const RunConfig& config = processes.config();
  const std::string signature = model_signature(config);
  const DeviceConfig device = without_places(config.device);
  if (signature != signature_ || device != device_) session_.reset();
  if (session_) session_->trainer().suspend();
  signature_ = signature;
  device_ = device;
  return train_with(processes, this);
}

ModelLender::Loan KeptBase::lend(const Checkpoint* /*resumed*/) {
  model_ = std::make_unique<RunModel>(processes_->config(), Purpose::Train, processes_->observer());
  return {*model_};
}

std::shared_ptr<Session> KeptBase::open_session(const SessionPlan& plan) {
  const std::string& fingerprint = model_->source().fingerprint();
  if (session_ && fingerprint == fingerprint_ && session_->replan(plan)) {
    start_->restore(session_->trainer(), *model_, plan.trainer.seed);
    return session_;
  }
  session_.reset();
  processes_->observer().on_status("Loading the base");
  session_ = std::make_shared<Session>(plan, *model_);
  start_.emplace(session_->trainer());
  fingerprint_ = fingerprint;
  return session_;
}

}  // namespace burnish
