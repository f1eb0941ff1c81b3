programs = ['census', 'departure', 'network', 'rules', 'steps', 'zds_server']
