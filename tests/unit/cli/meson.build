programs = ['command', 'harden']
