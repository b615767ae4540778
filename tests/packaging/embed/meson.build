project('user', 'cpp', default_options: ['cpp_std=c++20', 'optimization=0', 'debug=false'])

scale = custom_target(input: 'scale.cu', output: 'scale.hpp', depfile: 'scale.d',
                      command: [find_program('cudrive-embed'), '@INPUT@', '@OUTPUT@',
                                '--depfile=@DEPFILE@', '--arch=80,90'])
executable('program', 'program.cpp', scale, dependencies: dependency('cudrive'))
