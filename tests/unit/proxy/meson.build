programs = ['certificate', 'dns', 'settings', 'xds_push', 'xds_update']
