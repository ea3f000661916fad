cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES CXX)

find_package(rdmio 0.1 REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE rdmio::rdmio)
