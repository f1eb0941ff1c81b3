programs = ['census', 'network', 'rules', 'steps', 'zds_server']
