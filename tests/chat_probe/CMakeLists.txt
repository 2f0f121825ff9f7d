add_executable(chat_probe main.cpp)
target_link_libraries(chat_probe PRIVATE burnish_text)
