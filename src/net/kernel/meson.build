library_sources += files('netlink.c', 'netns.c', 'nft.c', 'unix_socket.c')
