add_library(burnish_small_model STATIC small_model.cpp small_towers.cpp)
target_link_libraries(burnish_small_model PUBLIC burnish_train burnish_test_support PRIVATE burnish_dry burnish_io
                                                                                            burnish_reference)
add_dependencies(burnish_small_model burnish_cpu)

burnish_tests(nn burnish_small_model)
add_dependencies(nn_tests burnish_emulators)
