#include <gtest/gtest.h>

#include "burnish/error.h"
#include "io/hub/repository.h"
#include "io/loopback_server.h"

namespace burnish {
namespace {

TEST(Upload, GivesUpAfterItsAttemptsAndSaysToPushAgain) {
  LoopbackServer server([](const ReceivedRequest&) { return http_response(503, "X-Error-Message: Later\r\n"); });
  const HubSettings settings{.endpoint = server.url(), .token = "secret", .first_wait = std::chrono::milliseconds(1)};
  try {
    const HubRepository repository("lamp", "main", true, settings);
    FAIL() << "a repository was opened";
  } catch (const InputError& error) {
    FAIL() << "the user is not at fault: " << error.what();
  } catch (const Error& error) {
    EXPECT_NE(error.diagnostic().problem.find("failed 6 times"), std::string::npos);
    EXPECT_NE(error.diagnostic().problem.find("HTTP 503, \"Later\""), std::string::npos);
    EXPECT_NE(error.diagnostic().remedy.find("push again"), std::string::npos);
  }
  EXPECT_EQ(server.take_requests().size(), 6U);
}

}  // namespace
}  // namespace burnish
