#include "bindings.h"
#include "burnish/display.h"
#include "burnish/error.h"

namespace burnish::python {
namespace {

std::string as_keyword(const SuggestedOption& suggestion) {
  const std::string& value = suggestion.value;
  if (value.empty() || value == "false") return suggestion.option + (value.empty() ? "=True" : "=False");
  return suggestion.option + '=' + nb::repr(nb::cast(printable(value))).c_str();
}

/// Messages may quote bytes that are not UTF-8, which nanobind's own translation would trip over.
void raise_as(nb::handle type, const Diagnostic& diagnostic) {
  const nb::object error = type(printable(diagnostic.text(as_keyword)));
  error.attr("place") = printable(diagnostic.place);
  error.attr("problem") = printable(diagnostic.problem);
  error.attr("remedy") = printable(diagnostic.remedy);
  error.attr("code") = diagnostic.code;
  PyErr_SetObject(type.ptr(), error.ptr());
}

template <typename Exception>
void translate(nb::handle type) {
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* payload) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Exception& error) {
          raise_as(static_cast<PyObject*>(payload), error.diagnostic());
        }
      },
      type.inc_ref().ptr());
}

void bind_errors(nb::module_& module) {
  nb::enum_<ErrorCode>(module, "ErrorCode")
      .value("OTHER", ErrorCode::Other)
      .value("UNKNOWN_KEY", ErrorCode::UnknownKey)
      .value("MISSING_VALUE", ErrorCode::MissingValue)
      .value("NULL_VALUE", ErrorCode::NullValue)
      .value("WRONG_TYPE", ErrorCode::WrongType)
      .value("BAD_VALUE", ErrorCode::BadValue)
      .value("REJECTED_CHAT", ErrorCode::RejectedChat)
      .value("DOES_NOT_FIT", ErrorCode::DoesNotFit)
      .value("AMBIGUOUS_RESULT", ErrorCode::AmbiguousResult)
      .value("DAMAGED_FILES", ErrorCode::DamagedFiles)
      .value("RUN_CHANGED", ErrorCode::RunChanged)
      .value("DIVERGED", ErrorCode::Diverged);
  module.def("raise_errors_as", [](nb::handle error, nb::handle input_error) {
    translate<Error>(error);
    translate<InputError>(input_error);
  });
}

void bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // A model that a script still holds at its end is no leak.
  bind_errors(module);
  bind_reports(module);
  bind_commands(module);
  bind_models(module);
}

}  // namespace
}  // namespace burnish::python

NB_MODULE(_native, module) { burnish::python::bind(module); }
