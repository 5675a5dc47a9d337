server_sources += files('batch.c', 'job.c', 'sched.c')
