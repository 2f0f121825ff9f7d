# Builds against an installed Burnish: cmake -G Ninja -S examples/cpp -B build-example -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(Example LANGUAGES CXX)

find_package(burnish 0.1 REQUIRED)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE burnish::burnish)
burnish_add_modules(train)
