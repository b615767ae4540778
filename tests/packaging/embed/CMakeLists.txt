cmake_minimum_required(VERSION 3.20)
project(user CXX)

find_package(cudrive 0.1 REQUIRED)
add_executable(program program.cpp)
target_link_libraries(program PRIVATE cudrive::cudrive)
cudrive_embed(program scale.cu ARCHITECTURES 80 90)
