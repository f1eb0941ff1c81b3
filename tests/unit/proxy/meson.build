programs = ['certificate', 'dns', 'settings', 'xds_update']
