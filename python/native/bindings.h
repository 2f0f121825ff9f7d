// The extension module burnish._native. It is the C++ API as it is; the package's own files make it Python's.
#pragma once

#include <string_view>

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "burnish/observer.h"

namespace burnish::python {

namespace nb = nanobind;

/// Calls `tell` and `take_request` of a Python object, which must outlive this, from any thread.
class PythonObserver final : public Observer {
 public:
  explicit PythonObserver(nb::handle target) : target_(target) {}

  void on_notice(std::string_view text) override;
  void on_status(std::string_view text) override;
  void on_download(const DownloadReport& report) override;
  void on_step(const StepReport& report) override;
  void on_evaluation(int64_t step, const Evaluation& evaluation) override;
  Request take_request() override;

 private:
  nb::handle target_;
};

/// Other Python threads run meanwhile.
auto without_gil(const auto& work) {
  const nb::gil_scoped_release released;
  return work();
}

void bind_reports(nb::module_& module);
void bind_commands(nb::module_& module);
void bind_models(nb::module_& module);

}  // namespace burnish::python
