#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "burnish/export.h"
#include "commands/shipment.h"

namespace burnish {

inline constexpr const char* kModelfile = "Modelfile";

/// Refuses a format, a part or a type that there is not.
void check_export_options(const ExportOptions& options);

/// Unlike export_model, it leaves a Modelfile that the user has edited in its place.
ExportResult export_gguf(Shipment& shipment, const ExportOptions& options, Observer& observer);

/// Those of the whole models that Burnish has exported to this folder, as `quantization` lists them. The one that
/// its Modelfile names is the last.
std::string exported_quantizations(const std::filesystem::path& folder);

/// The projector that the folder's Modelfile names, if it is gone although its model is there.
std::optional<std::string> missing_projector(const std::filesystem::path& folder);

}  // namespace burnish
