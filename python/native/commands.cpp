#include "burnish/commands.h"

#include <map>

#include <nanobind/stl/map.h>

#include "bindings.h"
#include "burnish/export.h"
#include "burnish/predict.h"
#include "burnish/push.h"

namespace burnish::python {
namespace {

namespace fs = std::filesystem;

using MaybePath = std::optional<fs::path>;

template <auto Command>
auto run_command(const ConfigSource& source, nb::handle target) {
  PythonObserver observer(target);
  return without_gil([&] { return Command(source, observer); });
}

Evaluation run_evaluate(const ConfigSource& source, bool base, nb::handle target) {
  PythonObserver observer(target);
  return without_gil([&] { return evaluate(source, observer, {.base = base}); });
}

PredictResult run_predict(const ConfigSource& source, const MaybePath& input, const MaybePath& output, bool base,
                          bool compare, int64_t context, int64_t batch_size, const AnswerOptions& answer,
                          nb::handle target) {
  using enum ChatOptions::Models;
  PythonObserver observer(target);
  const ChatOptions::Models one = base ? Base : Tuned;
  const PredictOptions options{
      input.value_or(""), output.value_or(""), compare ? Both : one, context, batch_size, answer};
  return without_gil([&] { return predict(source, options, observer); });
}

fs::path run_merge(const ConfigSource& source, const MaybePath& folder, nb::handle target) {
  PythonObserver observer(target);
  return without_gil([&] { return merge_lora(source, observer, folder.value_or("")).folder; });
}

std::vector<fs::path> run_export(const ConfigSource& source, const MaybePath& folder, const std::string& quantization,
                                 const std::string& part, nb::handle target) {
  PythonObserver observer(target);
  const ExportOptions options{.quantization = quantization, .part = part, .folder = folder.value_or("")};
  return without_gil([&] { return export_model(source, options, observer).files; });
}

std::string run_push(const ConfigSource& source, const PushOptions& options, nb::handle target) {
  PythonObserver observer(target);
  return without_gil([&] { return push(source, options, observer).url; });
}

void run_push_check(const ConfigSource& source, const PushOptions& options, nb::handle target) {
  PythonObserver observer(target);
  without_gil([&] { check_push_access(source, options, observer); });
}

void bind_push(nb::module_& module) {
  using nb::arg;
  nb::class_<PushOptions>(module, "PushOptions")
      .def(nb::init<>())
      .def_rw("part", &PushOptions::part)
      .def_rw("quantization", &PushOptions::quantization)
      .def_rw("folder", &PushOptions::folder)
      .def_rw("repository", &PushOptions::repository)
      .def_rw("revision", &PushOptions::revision)
      .def_rw("is_private", &PushOptions::is_private)
      .def_rw("token", &PushOptions::token)
      .def_rw("commit_message", &PushOptions::commit_message);
  module.def("push", run_push, arg("source"), arg("options"), arg("observer"));
  module.def("check_push_access", run_push_check, arg("source"), arg("options"), arg("observer"));
}

}  // namespace

void bind_commands(nb::module_& module) {
  using nb::arg;
  nb::class_<ConfigSource>(module, "ConfigSource")
      .def(
          "__init__",
          [](ConfigSource* self, const fs::path& file, const std::optional<std::string>& text,
             const std::map<std::string, std::string>& overrides) {
            new (self) ConfigSource{.file = file, .text = text, .overrides_place = "keyword"};
            for (const auto& [key, value] : overrides) self->overrides.push_back({key, value});
          },
          arg("file"), arg("text").none(), arg("overrides"));
  module.def("version", version);
  module.def("train", run_command<train>, arg("source"), arg("observer"));
  module.def("evaluate", run_evaluate, arg("source"), arg("base"), arg("observer"));
  module.def("predict", run_predict, arg("source"), arg("input").none(), arg("output").none(), arg("base"),
             arg("compare"), arg("context"), arg("batch_size"), arg("options"), arg("observer"));
  module.def("plan", run_command<plan>, arg("source"), arg("observer"));
  module.def("merge_lora", run_merge, arg("source"), arg("folder").none(), arg("observer"));
  module.def("export_gguf", run_export, arg("source"), arg("folder").none(), arg("quantization"), arg("part"),
             arg("observer"));
  bind_push(module);
}

}  // namespace burnish::python
