test_sources += files(
  'build_test.cpp',
  'capture_test.cpp',
  'conditional_test.cpp',
  'faults_test.cpp',
  'keeping_test.cpp',
  'repoint_test.cpp',
)
