test_sources += files(
  'churn_test.cpp',
  'device_channel_test.cpp',
  'feed_test.cpp',
  'health_test.cpp',
  'host_call_test.cpp',
  'notification_test.cpp',
  'timer_test.cpp',
)

if unsanitized
  test('memory_pressure', examples['memory_pressure'])
endif
