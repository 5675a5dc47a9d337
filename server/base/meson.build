server_sources += files('cgroup.c', 'heap.c', 'log.c', 'log_queue.c', 'machine.c', 'usage.c')
