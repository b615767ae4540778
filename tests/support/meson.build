test_support_dep = declare_dependency(
  include_directories: '..',
  compile_args: '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',  # they compile much faster
  dependencies: [simulator_dep, doctest_dep],
)

test_main = static_library(
  'test_main',
  'main.cpp',  # in a unity build, it must be the first to include doctest
  'allocations.cpp',
  'fixture.cpp',
  'kernels.cpp',
  'process.cpp',
  windows ? '../windows/system.cpp' : 'posix.cpp',
  dependencies: test_support_dep,
)
