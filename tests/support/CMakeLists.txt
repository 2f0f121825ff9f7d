burnish_library(test_support PUBLIC burnish_core GTest::gtest)
target_include_directories(burnish_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
