test_sources += files('ipc_test.cpp')
