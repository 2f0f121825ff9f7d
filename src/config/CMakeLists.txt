find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp) # Before version 0.8.
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

burnish_library(config PUBLIC burnish_data burnish_train burnish_weights PRIVATE yaml-cpp::yaml-cpp)
burnish_optimise_lightly(burnish_config)
