library_sources += files('dns_message.c')
