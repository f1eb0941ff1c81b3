/* Packets that wait on a socket: those of a hand-over, or the kernel's replies about nftables and conntrack. The first
 * byte picks the reader. Each step is a packet, with as many descriptors as its action says. */
#include "fuzz.h"

#include "base/fd.h"
#include "net/kernel/conntrack.h"
#include "net/kernel/netns.h"
#include "net/kernel/nftables.h"
#include "net/kernel/unix_socket.h"
#include "proxy/handover/parcel.h"

#include <fcntl.h>
#include <linux/netlink.h>

enum { MESON_SKIPPED = 77 };

const bool fuzz_needs_isolation = true;

static int lowest_free_descriptor(void)
{
    AUTO_CLOSE int fd = dup(STDERR_FILENO);
    return fd;
}

/* A bit for each of the first descriptors that is open. The sanitizer keeps some, with gaps between them. */
static uint64_t open_descriptors(void)
{
    uint64_t open = 0;
    for (int fd = 0; fd < 32; fd++)
        open |= (uint64_t)(fcntl(fd, F_GETFD) >= 0) << fd;
    return open;
}

static void read_parcels(int fd)
{
    static const struct {
        enum parcel_kind kind;
        const ProtobufCMessageDescriptor *type;
    } expected[] = {{PARCEL_HELLO, &handover__hello__descriptor},
                    {PARCEL_WELCOME, &handover__welcome__descriptor},
                    {PARCEL_READY, NULL},
                    {PARCEL_STATE, &handover__state__descriptor},
                    {PARCEL_COUNTERS, &handover__counters__descriptor}};
    for (size_t i = 0; i < ARRAY_LEN(expected); i++) {
        AUTO_PARCEL struct parcel parcel = {0};
        if (succeeds(parcel_receive(fd, expected[i].kind, expected[i].type, &parcel)))
            CHECK(expected[i].type ? protobuf_c_message_check(parcel.message) : !parcel.message);
    }
    bool is_ruled_out UNUSED = parcel_rule_out(fd, PARCEL_TAKEN);
}

static void read_nftables(int fd)
{
    static const struct nft_table table = {1, "lateen"};
    int own_fd = lowest_free_descriptor();
    AUTO_NFTABLES struct nftables *nftables = NULL;
    struct error *error = nftables_open(NETNS_CURRENT, &nftables);
    if (error && error->code == EPROTONOSUPPORT) /* As under qemu-user. */
        exit(MESON_SKIPPED);
    CHECK_OK(error);
    CHECK(dup2(fd, own_fd) == own_fd);
    uint64_t fingerprint;
    succeeds(nftables_fingerprint(nftables, table, (const char *const[]){"set", NULL}, &fingerprint));
    succeeds(nftables_delete_chain(nftables, table, "chain"));
    succeeds(nftables_flush_chain(nftables, table, "chain"));
    succeeds(nftables_delete_table(nftables, table));
}

static void read_conntrack(int fd)
{
    /* libmnl trusts the kernel for the length of a message. */
    struct nlmsghdr header = {0};
    ssize_t len = recv(fd, &header, sizeof(header), MSG_PEEK | MSG_TRUNC);
    struct ip_port address = {.ip = ip_addr_loopback(header.nlmsg_seq % 2 ? AF_INET6 : AF_INET)}, destination;
    if (len == header.nlmsg_len && succeeds(conntrack_find_udp_destination(fd, &address, &address, &destination)))
        CHECK(destination.ip.len <= sizeof(destination.ip.bytes));
}

void fuzz(struct slice input)
{
    enum { MAX_PACKETS = 64, MAX_FDS = 3 };
    void (*const readers[])(int) = {read_parcels, read_nftables, read_conntrack};
    uint8_t choice = 0;
    slice_take_u8(&input, &choice);
    choice %= ARRAY_LEN(readers);
    uint64_t open_before = open_descriptors();
    int pair[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) == 0);
    const int fds[MAX_FDS] = {STDERR_FILENO, STDERR_FILENO, STDERR_FILENO};
    AUTO_STEP struct step step = {0};
    for (int i = 0; i < MAX_PACKETS && take_step(&input, &step) && step.data.len > 0; i++)
        error_free(unix_socket_send(pair[1], step.data, fds, step.action % (MAX_FDS + 1)));
    if (readers[choice] == read_parcels) /* It would wait for more. */
        shutdown(pair[1], SHUT_WR);
    readers[choice](pair[0]);
    close_fd(&pair[0]);
    close_fd(&pair[1]);
    CHECK(open_descriptors() == open_before);
}
