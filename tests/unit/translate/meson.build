programs = ['incremental', 'mesh_config', 'policies', 'slices', 'workloads']
support = files('../kube/support.c', 'mirror.c')
