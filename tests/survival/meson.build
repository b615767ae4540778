test_sources += files(
  'failure_test.cpp',
  'fuzz_targets.cpp',
  'fuzz_test.cpp',
  'graph_leak_test.cpp',
  'pool_race_test.cpp',
  'soak_test.cpp',
  'workflows.cpp',
)

if not windows
  survival_plugin = shared_module(
    'survival_plugin',
    'plugin.cpp',
    # A unique symbol of the standard library's would keep it loaded, whatever cudrive does.
    cpp_args: cpp.get_supported_arguments('-fno-gnu-unique'),
    gnu_symbol_visibility: 'inlineshidden',
    dependencies: test_support_dep,
    override_options: ['optimization=0'],
  )
  test_sources += files('plugin_test.cpp')
  test_depends += survival_plugin
  test_env += {'SURVIVAL_PLUGIN': survival_plugin.full_path()}
endif
