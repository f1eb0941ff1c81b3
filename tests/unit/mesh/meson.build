programs = ['authorize', 'codec', 'dns_message', 'dump', 'inbound', 'index', 'resolve', 'route', 'struct_codec']
support = files('fixture.c')
