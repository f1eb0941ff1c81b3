programs = ['authority', 'entitlement', 'subscription']
