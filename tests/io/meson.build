test_sources += files('file_test.cpp', 'keeping_test.cpp', 'transfer_test.cpp')
if not windows
  test_sources += files('replace_test.cpp', 'route_test.cpp')
endif
