wrapped = []
foreach name : ['openat64', 'write', 'fsync', 'linkat', 'renameat', 'unlinkat']
  wrapped += '-Wl,--wrap=' + name
endforeach

executable('q8d_with_faults', 'faults.c', q8d_main, dependencies: server_dep, link_args: wrapped)
executable('all_floats', 'all_floats.c', dependencies: proto_dep)
