programs = ['checks', 'command', 'harden', 'releases']
