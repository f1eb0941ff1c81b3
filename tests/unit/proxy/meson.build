programs = ['certificate', 'dns', 'lookups', 'settings', 'suspects', 'xds_push', 'xds_update']
