burnish_tests(io burnish_io)
target_sources(io_tests PRIVATE faulty_file_system.cpp)
