test_sources += files(
  'buffer_test.cpp',
  'copies_test.cpp',
  'copy_test.cpp',
  'pinned_cache_test.cpp',
  'pool_limit_test.cpp',
  'shrink_test.cpp',
  'managed_test.cpp',
  'pitched_test.cpp',
  'pool_test.cpp',
  'registered_test.cpp',
  'stream_value_test.cpp',
  'virtual_test.cpp',
)
