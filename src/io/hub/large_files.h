// Git LFS's batch protocol, with the Hub's transfer in parts.
#pragma once

#include <string>
#include <string_view>

#include "io/hub/upload_client.h"
#include "io/hub/upload_file.h"

namespace burnish {

/// Puts the content into the repository's store, unless it is there, so that a commit can name it by its `sha256`.
void store_large_file(UploadClient& client, std::string_view repository, std::string_view branch,
                      const UploadFile& file, const std::string& sha256);

}  // namespace burnish
