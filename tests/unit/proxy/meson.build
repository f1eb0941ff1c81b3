programs = ['attempts', 'certificate', 'demands', 'dns', 'settings', 'suspects', 'xds_demand', 'xds_push', 'xds_update']
