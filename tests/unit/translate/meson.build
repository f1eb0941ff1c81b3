programs = ['incremental', 'policies', 'workloads']
support = files('../kube/support.c', 'mirror.c')
