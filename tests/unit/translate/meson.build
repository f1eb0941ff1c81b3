programs = ['incremental', 'mesh_config', 'policies', 'workloads']
support = files('../kube/support.c', 'mirror.c')
