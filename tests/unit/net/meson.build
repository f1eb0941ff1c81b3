programs = ['netlink', 'netns', 'nft', 'unix_socket']
