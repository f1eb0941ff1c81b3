library_sources += files('layout.c', 'nodes.c', 'plan.c', 'services.c', 'workloads.c')
