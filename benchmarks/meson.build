benchmark_dep = dependency('benchmark', method: 'pkg-config', include_type: 'system', required: false)
if not benchmark_dep.found()
  benchmark_dep = cpp.find_library(
    'benchmark',
    has_headers: ['benchmark/benchmark.h'],
    required: get_option('benchmarks'),
  )
endif
if not benchmark_dep.found()
  subdir_done()
endif

# The baselines link to the driver. With find_library, Meson would put the stub's folder in the
# rpath, and the stub would then be loaded in the real driver's place.
toolkits = ['/usr/local/cuda']
if get_option('toolkit_include') != ''
  toolkits = [get_option('toolkit_include') / '..'] + toolkits
endif
driver_link_args = []
foreach toolkit : toolkits
  foreach stubs : [toolkit / 'lib64/stubs', toolkit / 'lib/stubs']
    if fs.is_dir(stubs)
      driver_link_args += '-L' + stubs
    endif
  endforeach
endforeach

dropin_calls = shared_library('dropin_calls', 'dropin.cpp', dependencies: cudrive_dep,
                              override_options: ['optimization=2'])

executable(
  'cudrive_bench',
  'batch_rig.cpp',
  'batches.cpp',
  'buffers.cpp',
  'callbacks.cpp',
  'calls.cpp',
  'device_channel.cpp',
  'files.cpp',
  'graphs.cpp',
  'heap.cpp',
  'jit.cpp',
  'long_waits.cpp',
  'main.cpp',
  'many_streams.cpp',
  'measure.cpp',
  'pending_waits.cpp',
  'report.cpp',
  'rig.cpp',
  'round_trip.cpp',
  'strangers.cpp',
  'transfers.cpp',
  dependencies: [cudrive_dep, benchmark_dep, cublas_dep],
  cpp_args: cublas_dep.found() ? ['-DBENCH_HAS_CUBLAS'] : [],
  link_with: dropin_calls,
  link_args: driver_link_args + ['-lcuda'],
  override_options: ['optimization=2'],
)

executable(
  'cudrive_fault',
  'fault.cpp',
  dependencies: cudrive_dep,
  link_args: driver_link_args + ['-lcuda'],
)
