programs = ['network', 'rules', 'steps', 'zds_server']
