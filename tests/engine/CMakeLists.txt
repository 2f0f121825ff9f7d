burnish_tests(engine burnish_engine)
target_sources(engine_tests PRIVATE ../io/faulty_file_system.cpp)
