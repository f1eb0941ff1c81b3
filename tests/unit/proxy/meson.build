programs = ['certificate', 'dns', 'lookups', 'settings', 'xds_push', 'xds_update']
