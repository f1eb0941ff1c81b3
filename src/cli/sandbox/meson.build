library_sources += files('change.c', 'exec.c', 'logs.c', 'programs.c', 'restart.c', 'sandbox.c', 'status.c', 'up.c')
