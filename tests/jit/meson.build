test_sources += files('compile_test.cpp', 'odd_input_test.cpp', 'standard_headers_test.cpp')
test_sources += files('link_gpu_test.cpp', 'link_test.cpp')
test_sources += files('cache_key_test.cpp', 'cache_store_test.cpp', 'compile_gpu_test.cpp')
test_sources += files('precompiled_test.cpp')
test_env += {'CACHE_ENTRY_V1': meson.current_source_dir() / 'data' / 'cache_entry_v1.bin'}
