cmake_minimum_required(VERSION 3.16)
project(feed CXX)

find_package(Fanwire 0.2 REQUIRED)
add_executable(feed feed.cpp)
target_compile_features(feed PRIVATE cxx_std_17)
target_link_libraries(feed PRIVATE Fanwire::fanwire)
