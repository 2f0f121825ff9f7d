#include "bindings.h"
#include "burnish/display.h"
#include "burnish/error.h"

namespace burnish::python {
namespace {

/// Messages may quote bytes that are not UTF-8, which nanobind's own translation would trip over.
template <typename Exception>
nb::handle add_error(nb::module_& module, const char* name, nb::handle bases) {
  PyObject* type = PyErr_NewException((std::string("burnish._native.") + name).c_str(), bases.ptr(), nullptr);
  module.attr(name) = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* payload) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Exception& error) {
          PyErr_SetString(static_cast<PyObject*>(payload), printable(error.what()).c_str());
        }
      },
      type);
  return type;
}

void bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // A model that a script still holds at its end is no leak.
  const nb::handle error = add_error<Error>(module, "Error", PyExc_RuntimeError);
  add_error<InputError>(module, "InputError", nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  bind_reports(module);
  bind_commands(module);
  bind_models(module);
}

}  // namespace
}  // namespace burnish::python

NB_MODULE(_native, module) { burnish::python::bind(module); }
