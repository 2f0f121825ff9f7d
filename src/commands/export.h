#pragma once

#include <filesystem>
#include <string>

#include "burnish/export.h"
#include "commands/shipment.h"

namespace burnish {

/// Refuses a format, a part or a type that there is not.
void check_export_options(const ExportOptions& options);

ExportResult export_gguf(Shipment& shipment, const ExportOptions& options, Observer& observer);

/// Those of the whole models that Burnish has exported to this folder, as `quantization` lists them.
std::string exported_quantizations(const std::filesystem::path& folder);

}  // namespace burnish
