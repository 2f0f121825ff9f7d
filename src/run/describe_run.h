#pragma once

#include <string>

#include "config/timetable.h"
#include "data/dataset.h"
#include "report/run_view.h"
#include "run/checkpoint.h"
#include "session/run_model.h"

namespace burnish {

/// All that is known before step 1.
struct PlannedRun {
  const RunConfig& config;
  RunModel& model;
  const SessionPlan& session;
  const BatchOptions& batch;
  const DatasetSplit& data;
  const std::string& audit;
  const Timetable& timetable;
  const RunRecord& record;
};

/// Its texts are printable. Its settings, which a model card shows, name files without their folders.
report::RunView view_of(const PlannedRun& run);

}  // namespace burnish
