burnish_tests(results burnish_results)
target_sources(results_tests PRIVATE ../platform/faulty_file_system.cpp)
