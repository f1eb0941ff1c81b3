programs = [
  'clusters',
  'entries',
  'incremental',
  'memberships',
  'mesh_config',
  'policies',
  'slices',
  'status',
  'waypoints',
  'workloads',
]
support = files('../kube/support.c', 'mirror.c')
