#pragma once

#include <filesystem>
#include <string>

#include "burnish/export.h"
#include "commands/shipment.h"

namespace burnish {

/// Refuses a format, a part or a type that there is not.
void check_export_options(const ExportOptions& options);

/// Unlike export_model, it leaves a Modelfile that the user has edited in its place.
ExportResult export_gguf(Shipment& shipment, const ExportOptions& options, Observer& observer);

/// Those of the whole models that Burnish has exported to this folder, as `quantization` lists them. The one that
/// its Modelfile names is the last.
std::string exported_quantizations(const std::filesystem::path& folder);

}  // namespace burnish
