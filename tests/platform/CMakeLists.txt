burnish_tests(platform burnish_io Threads::Threads)
target_sources(platform_tests PRIVATE faulty_file_system.cpp)
