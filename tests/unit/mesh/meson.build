programs = ['dns_message']
