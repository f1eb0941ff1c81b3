programs = ['certificate', 'dns', 'lookups', 'settings', 'suspects', 'xds_demand', 'xds_push', 'xds_update']
