burnish_tests(io burnish_io Threads::Threads)
target_sources(io_tests PRIVATE ../platform/faulty_file_system.cpp loopback_server.cpp)
add_dependencies(io_tests burnish_http)

add_executable(hub_fetch hub_fetch.cpp)
target_link_libraries(hub_fetch PRIVATE burnish_io)
add_dependencies(hub_fetch burnish_http)
