# These need no library, so the static plugin can have them too.
bare_kernel_sources = files('attributes.c', 'capture.c', 'netns.c', 'nftables.c', 'xtables.c')
library_sources += bare_kernel_sources + files('conntrack.c', 'netlink.c', 'nft.c', 'seccomp.c', 'unix_socket.c')
