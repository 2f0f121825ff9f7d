// The extension module burnish._native. It is the C++ API as it is; the package's own files make it Python's.
#pragma once

#include <exception>
#include <string_view>

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "burnish/cut_files.h"
#include "burnish/error.h"
#include "burnish/observer.h"

namespace burnish::python {

namespace nb = nanobind;

/// Calls `tell`, `take_request` and `call_function` of a Python object, which must outlive this, from any thread.
class PythonObserver final : public Observer {
 public:
  explicit PythonObserver(nb::handle target) : target_(target) {}

  void on_notice(std::string_view text) override;
  void on_status(std::string_view text) override;
  void on_download(const DownloadReport& report) override;
  void on_upload(const UploadReport& report) override;
  void on_step(const StepReport& report) override;
  void on_evaluation(int64_t step, const Evaluation& evaluation) override;
  void on_answers(const AnswerReport& report) override;
  Request take_request() override;
  std::optional<std::string> call_function(std::string_view request) override;

 private:
  nb::handle target_;
};

/// Around a call that may take long. Other Python threads run meanwhile, and a file that is cut short raises an error
/// instead of ending the interpreter.
class LongCall {
 public:
  LongCall() = default;
  LongCall(const LongCall&) = delete;
  LongCall& operator=(const LongCall&) = delete;
  ~LongCall() noexcept(false) {  // NOLINT(bugprone-exception-escape): only if no other is on its way.
    if (std::uncaught_exceptions() == exceptions_) refuse_cut_files();
  }

 private:
  nb::gil_scoped_release released_;
  CutFileGuard guard_;
  int exceptions_ = std::uncaught_exceptions();
};

auto without_gil(const auto& work) {
  const LongCall call;
  try {
    return work();
  } catch (const Error&) {
    refuse_cut_files();  // If there is one, it is the cause.
    throw;
  }
}

void bind_reports(nb::module_& module);
void bind_commands(nb::module_& module);
void bind_models(nb::module_& module);

}  // namespace burnish::python
