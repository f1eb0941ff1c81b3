programs = ['command', 'harden', 'releases']
