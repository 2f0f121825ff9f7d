#include <map>

#include <nanobind/stl/map.h>

#include "bindings.h"
#include "burnish/commands.h"
#include "burnish/display.h"
#include "burnish/predict.h"

namespace burnish::python {
namespace {

std::map<std::string, double> by_name(const std::vector<Metric>& metrics) {
  std::map<std::string, double> values;
  for (const auto& [name, value] : metrics) values[name] = value;
  return values;
}

void check_signals() {
  const nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

std::string describe_result(const TrainResult& result) {
  const std::filesystem::path& saved = result.interrupted ? result.checkpoint : result.output_dir;
  return printable("<TrainResult: " + std::string(result.interrupted ? "stopped after " : "") +
                   std::to_string(result.steps) + " steps in " + format_duration(result.seconds) +
                   (saved.empty() ? "" : ", saved in " + saved.string()) + ">");
}

void bind_progress(nb::module_& module) {
  nb::enum_<Request>(module, "Request")
      .value("NONE", Request::None)
      .value("SAVE", Request::Save)
      .value("SAVE_AND_STOP", Request::SaveAndStop);
  nb::class_<StepReport>(module, "StepReport")
      .def_ro("step", &StepReport::step)
      .def_ro("total_steps", &StepReport::total_steps)
      .def_ro("epoch", &StepReport::epoch)
      .def_ro("logged", &StepReport::logged)
      .def_ro("loss", &StepReport::loss)
      .def_ro("gradient_norm", &StepReport::gradient_norm)
      .def_ro("learning_rate", &StepReport::learning_rate)
      .def_ro("tokens_per_second", &StepReport::tokens_per_second)
      .def_ro("seconds_left", &StepReport::seconds_left)
      .def_ro("memory_bytes", &StepReport::memory_bytes)
      .def_prop_ro("metrics", [](const StepReport& report) { return by_name(report.metrics); })
      .def("__repr__", [](const StepReport& report) { return describe(report); });
  nb::class_<Evaluation>(module, "Evaluation")
      .def_ro("loss", &Evaluation::loss)
      .def_ro("tokens", &Evaluation::tokens)
      .def_prop_ro("metrics", [](const Evaluation& evaluation) { return by_name(evaluation.metrics); })
      .def("__repr__", [](const Evaluation& evaluation) { return "loss " + describe(evaluation); });
  module.def("format_duration", format_duration, nb::arg("seconds"));
  module.def("describe_evaluation", nb::overload_cast<int64_t, const Evaluation&>(describe));
}

void bind_results(nb::module_& module) {
  nb::class_<TrainResult>(module, "TrainResult")
      .def_ro("output_dir", &TrainResult::output_dir)
      .def_ro("steps", &TrainResult::steps)
      .def_ro("seconds", &TrainResult::seconds)
      .def_ro("interrupted", &TrainResult::interrupted)
      .def_ro("rank", &TrainResult::rank)
      .def_ro("hub_url", &TrainResult::hub_url)
      .def("__repr__", describe_result)
      .def_prop_ro("checkpoint", [](const TrainResult& result) {
        return result.checkpoint.empty() ? std::nullopt : std::optional(result.checkpoint);
      });
  nb::class_<PlanResult>(module, "Plan")
      .def_ro("device", &PlanResult::device)
      .def_ro("trainable_parameters", &PlanResult::trainable_parameters)
      .def_ro("peak_bytes", &PlanResult::peak_bytes)
      .def_ro("limit_bytes", &PlanResult::limit_bytes)
      .def_ro("host_bytes", &PlanResult::host_bytes)
      .def_ro("fits", &PlanResult::fits)
      .def_ro("recomputation", &PlanResult::recomputation)
      .def("__repr__", [](const PlanResult& result) { return to_json(result); });
}

void bind_answers(nb::module_& module) {
  nb::class_<AnswerOptions>(module, "AnswerOptions")
      .def("__init__", [](AnswerOptions* self, int64_t max_new_tokens, const std::vector<std::string>& stop,
                          double temperature, int64_t top_k, double top_p, double min_p, double repetition_penalty) {
        new (self) AnswerOptions{max_new_tokens, stop, {temperature, top_k, top_p, min_p, repetition_penalty}};
      });
  nb::class_<Answer>(module, "Answer")
      .def_ro("text", &Answer::text)
      .def_ro("tokens", &Answer::tokens)
      .def_prop_ro("is_cut", [](const Answer& answer) {
        return answer.ending == Answer::Ending::MaxNewTokens || answer.ending == Answer::Ending::FullContext;
      });
  nb::class_<Predictions>(module, "Predictions")
      .def_ro("answers", &Predictions::answers)
      .def_prop_ro("metrics", [](const Predictions& predictions) { return by_name(predictions.metrics); });
  nb::class_<PredictResult>(module, "PredictResult")
      .def_ro("rows", &PredictResult::rows)
      .def_ro("references", &PredictResult::references)
      .def_ro("predictions", &PredictResult::predictions)
      .def_ro("base", &PredictResult::base);
}

}  // namespace

void PythonObserver::on_notice(std::string_view text) {
  const nb::gil_scoped_acquire held;
  target_.attr("tell")("on_notice", printable(text));
}

void PythonObserver::on_status(std::string_view text) {
  const nb::gil_scoped_acquire held;
  target_.attr("tell")("on_status", printable(text));
}

void PythonObserver::on_download(const DownloadReport& report) {
  if (report.done_bytes == report.total_bytes)
    return on_status("Downloaded " + std::string(report.file) + " (" + format_bytes(report.total_bytes) + ")");
  check_signals();
}

void PythonObserver::on_upload(const UploadReport& report) {
  if (!report.file.empty() && report.done_bytes == report.total_bytes)
    return on_status("Uploaded " + std::string(report.file) + " (" + format_bytes(report.total_bytes) + ")");
  check_signals();
}

void PythonObserver::on_step(const StepReport& report) {
  const nb::gil_scoped_acquire held;
  target_.attr("tell")("on_step", StepReport(report));
}

void PythonObserver::on_evaluation(int64_t step, const Evaluation& evaluation) {
  const nb::gil_scoped_acquire held;
  target_.attr("tell")("on_evaluation", step, Evaluation(evaluation));
}

void PythonObserver::on_answers(const AnswerReport& /*report*/) { check_signals(); }

Request PythonObserver::take_request() {
  refuse_cut_files();
  const nb::gil_scoped_acquire held;
  return nb::cast<Request>(target_.attr("take_request")());
}

std::optional<std::string> PythonObserver::call_function(std::string_view request) {
  const nb::gil_scoped_acquire held;
  return nb::cast<std::string>(target_.attr("call_function")(request));
}

void bind_reports(nb::module_& module) {
  bind_progress(module);
  bind_results(module);
  bind_answers(module);
}

}  // namespace burnish::python
