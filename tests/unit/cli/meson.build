programs = ['command']
