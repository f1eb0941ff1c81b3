programs = [
  'answers',
  'calls',
  'election',
  'enrolment',
  'kubeconfig',
  'manifest',
  'node_affinity',
  'pod_ports',
  'progress',
  'selector',
  'splitter',
  'store',
  'url',
  'validate',
  'yaml',
]
support = files('support.c')
