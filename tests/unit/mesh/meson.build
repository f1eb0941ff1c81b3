programs = [
  'authorize', 'codec', 'dns_message', 'dump', 'inbound', 'index', 'reach', 'resolve', 'route', 'struct_codec',
]
support = files('fixture.c')
