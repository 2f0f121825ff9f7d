burnish_tests(images burnish_images Threads::Threads)
target_sources(images_tests PRIVATE ../io/loopback_server.cpp)
target_compile_definitions(images_tests PRIVATE BURNISH_IMAGE_SEEDS="${PROJECT_SOURCE_DIR}/tests/fuzz/seeds/image")
add_dependencies(images_tests burnish_http)

add_executable(image_probe image_probe.cpp)
target_link_libraries(image_probe PRIVATE burnish_images)
