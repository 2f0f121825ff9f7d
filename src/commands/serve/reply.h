// Replies in the shapes of OpenAI's.
#pragma once

#include <memory>

#include "commands/serve/engine.h"
#include "io/server/server.h"

namespace burnish::serve {

ServerReply json_reply(const Json& body, int status = 200);
ServerReply error_reply(int status, std::string_view message);

/// Sends the job's answers, whole or as they grow. If the client goes, it lets go of the job. For a whole
/// reply it waits, and throws an Error if the job fails.
ServerReply completion_reply(std::shared_ptr<Job> job, const std::string& model_name,
                             const std::function<bool()>& is_awaited);

}  // namespace burnish::serve
