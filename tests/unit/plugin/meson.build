programs = ['call', 'result']
