# Unoptimised, so that the two files share their inline functions instead of inlining them.
mixed_streams = executable('mixed_streams', 'per_thread_file.cpp', 'legacy_file.cpp',
                           include_directories: '..', dependencies: cudrive_dep,
                           override_options: ['unity=off', 'optimization=0'])

test_sources += files('table_test.cpp')
test_depends += mixed_streams
test_env += {'MIXED_STREAMS': mixed_streams.full_path()}

# Unoptimised, so that the drop-in functions are emitted and could be exported.
dropin_args = ['-include', 'cudrive/api/dropin.hpp']
dropin_options = ['unity=off', 'optimization=0', 'b_lundef=true', 'b_sanitize=none']
dropin_library = shared_library('dropin_library', 'dropin/every_function.cpp', 'dropin/library.cpp',
                                cpp_args: dropin_args + '-DCUDA_API_PER_THREAD_DEFAULT_STREAM',
                                dependencies: cudrive_dep, override_options: dropin_options)
dropin_program = executable('dropin_program', 'dropin/main.cpp', 'dropin/others.cpp',
                            'dropin/per_thread.cpp', include_directories: 'dropin/future',
                            cpp_args: dropin_args, link_with: dropin_library,
                            dependencies: cudrive_dep, override_options: dropin_options)

test_sources += files('dropin_test.cpp')
test_depends += dropin_program
test_env += {'DROPIN_PROGRAM': dropin_program.full_path(), 'DROPIN_LIBRARY': dropin_library.full_path()}
