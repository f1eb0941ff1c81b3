programs = ['authority', 'entitlement', 'queue', 'quota', 'subscription']
