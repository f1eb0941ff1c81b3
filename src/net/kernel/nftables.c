/* This does without libmnl, because the plugin is linked statically and that library's licence is the LGPL. */
#include "net/kernel/nftables.h"

#include "base/buffer.h"
#include "base/fd.h"
#include "base/hash.h"
#include "net/kernel/attributes.h"
#include "net/kernel/netns.h"

#include <arpa/inet.h>

#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

enum {
    PACKET_SIZE = 32768, /* The most that the kernel puts in one packet of a dump. */
    MAX_DUMP_TRIES = 5,  /* A change to any table interrupts a dump. */
};

struct nftables {
    int fd;
    struct buffer request;
    size_t message_start;
    uint8_t packet[PACKET_SIZE];
};

typedef void visit_fn(void *context, struct slice attributes);

struct error *nftables_open(int netns_fd, struct nftables **ret)
{
    int fd = netns_socket(netns_fd, AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER);
    if (fd < 0)
        return error_from_errno(errno, "open a netfilter socket");
    *ret = NEW(struct nftables);
    (*ret)->fd = fd;
    return NULL;
}

void nftables_close(struct nftables *nftables)
{
    if (!nftables)
        return;
    close_fd(&nftables->fd);
    buffer_done(&nftables->request);
    free(nftables);
}

static void put(struct nftables *nftables, struct slice bytes)
{
    struct buffer *request = &nftables->request;
    buffer_add(request, bytes);
    while (request->len % NLMSG_ALIGNTO)
        buffer_add_byte(request, 0);
    uint32_t len = (uint32_t)(request->len - nftables->message_start);
    memcpy(request->data + nftables->message_start, &len, sizeof(len));
}

static void put_header(struct nftables *nftables, uint16_t type, uint16_t flags, uint8_t family)
{
    const struct nlmsghdr header = {.nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | flags};
    const struct nfgenmsg subsystem = {.nfgen_family = family, .res_id = htons(NFNL_SUBSYS_NFTABLES)};
    nftables->message_start = nftables->request.len;
    put(nftables, slice_of(&header, sizeof(header)));
    put(nftables, slice_of(&subsystem, sizeof(subsystem)));
}

static void put_attribute(struct nftables *nftables, uint16_t type, struct slice value)
{
    const struct nlattr header = {.nla_len = (uint16_t)(sizeof(header) + value.len), .nla_type = type};
    put(nftables, slice_of(&header, sizeof(header)));
    put(nftables, value);
}

/* Begins an attribute that holds just one other, and so on for `depth` levels, down to `value`. */
static void put_nest(struct nftables *nftables, uint16_t type, size_t depth, struct slice value)
{
    const struct nlattr header = {.nla_len = (uint16_t)((depth + 1) * sizeof(header) + NLMSG_ALIGN(value.len)),
                                  .nla_type = NLA_F_NESTED | type};
    put(nftables, slice_of(&header, sizeof(header)));
}

static void put_text(struct nftables *nftables, uint16_t type, const char *text)
{
    put_attribute(nftables, type, slice_of(text, strlen(text) + 1));
}

static void put_number(struct nftables *nftables, uint16_t type, uint32_t number)
{
    const uint32_t value = htonl(number);
    put_attribute(nftables, type, slice_of(&value, sizeof(value)));
}

/* Tables, chains, rules, sets and their elements all name their table in their first attribute. */
static void put_message(struct nftables *nftables, enum nf_tables_msg_types type, uint16_t flags,
                        struct nft_table table)
{
    put_header(nftables, NFNL_SUBSYS_NFTABLES << 8 | type, flags, table.family);
    put_text(nftables, NFTA_TABLE_NAME, table.name);
}

/* Sends the request and reads up to its acknowledgement or the end of its dump. Returns an errno value, or zero.
 * The kernel answers within the calls themselves, so there is never anything to wait for. */
static int exchange(struct nftables *nftables, visit_fn *visit, void *context)
{
    ssize_t len = send(nftables->fd, nftables->request.data, nftables->request.len, 0);
    buffer_truncate(&nftables->request, 0);
    bool interrupted = false;
    while (len >= 0 && (len = recv(nftables->fd, nftables->packet, PACKET_SIZE, MSG_DONTWAIT)) >= 0) {
        struct slice rest = slice_of(nftables->packet, (size_t)len), body;
        struct nlmsghdr header;
        while (netlink_take_message(&rest, &header, &body)) {
            interrupted = interrupted || (header.nlmsg_flags & NLM_F_DUMP_INTR);
            if (header.nlmsg_type == NLMSG_ERROR || header.nlmsg_type == NLMSG_DONE) {
                int code = netlink_error_code(body);
                return code == 0 && interrupted ? EINTR : code;
            }
            if (visit && slice_skip(&body, sizeof(struct nfgenmsg)))
                visit(context, body);
        }
    }
    return errno;
}

/* A change that fails makes the kernel wait for milliseconds, so callers look first. */
static void begin_change(struct nftables *nftables, enum nf_tables_msg_types type, struct nft_table table)
{
    put_header(nftables, NFNL_MSG_BATCH_BEGIN, 0, AF_UNSPEC);
    put_message(nftables, type, NLM_F_ACK, table);
}

static int commit(struct nftables *nftables)
{
    put_header(nftables, NFNL_MSG_BATCH_END, 0, AF_UNSPEC);
    return exchange(nftables, NULL, NULL);
}

static struct error *outcome(int code, const char *action, struct nft_table table)
{
    return code && code != ENOENT ? error_from_errno(code, "%s table %s", action, table.name) : NULL;
}

static int find_chain(struct nftables *nftables, struct nft_table table, const char *chain)
{
    put_message(nftables, NFT_MSG_GETCHAIN, NLM_F_ACK, table);
    put_text(nftables, NFTA_CHAIN_NAME, chain);
    return exchange(nftables, NULL, NULL);
}

struct error *nftables_has_chain(struct nftables *nftables, struct nft_table table, const char *chain, bool *ret)
{
    int code = find_chain(nftables, table, chain);
    *ret = code == 0;
    return outcome(code, "look for a chain in", table);
}

/* A sum, because a set's order can change by itself. */
static void add_hash(void *sum, struct slice bytes)
{
    *(uint64_t *)sum += hash_stable(bytes);
}

static void add_table_flags(void *sum, struct slice table)
{
    add_hash(sum, netlink_attribute(table, NFTA_TABLE_FLAGS));
}

static void add_members(void *sum, struct slice set)
{
    struct slice members = netlink_attribute(set, NFTA_SET_ELEM_LIST_ELEMENTS), member;
    while (netlink_take_attribute(&members, NFTA_LIST_ELEM, &member))
        add_hash(sum, member);
}

static int sum_table(struct nftables *nftables, struct nft_table table, const char *const *sets, uint64_t *sum)
{
    put_message(nftables, NFT_MSG_GETRULE, NLM_F_DUMP, table);
    int code = exchange(nftables, add_hash, sum);
    if (code || *sum == 0)
        return code;
    put_message(nftables, NFT_MSG_GETTABLE, NLM_F_ACK, table);
    code = exchange(nftables, add_table_flags, sum);
    for (; (code == 0 || code == ENOENT) && *sets; sets++) {
        put_message(nftables, NFT_MSG_GETSETELEM, NLM_F_DUMP, table);
        put_text(nftables, NFTA_SET_ELEM_LIST_SET, *sets);
        code = exchange(nftables, add_members, sum);
    }
    return code;
}

struct error *nftables_fingerprint(struct nftables *nftables, struct nft_table table, const char *const *sets,
                                   uint64_t *ret)
{
    int code = EINTR;
    for (int tries = 0; code == EINTR && tries < MAX_DUMP_TRIES; tries++) {
        *ret = 0;
        code = sum_table(nftables, table, sets, ret);
    }
    return outcome(code, "read", table);
}

static int find_set(struct nftables *nftables, struct nft_table table, const char *set, visit_fn *visit, void *context)
{
    put_message(nftables, NFT_MSG_GETSET, NLM_F_ACK, table);
    put_text(nftables, NFTA_SET_NAME, set);
    return exchange(nftables, visit, context);
}

struct error *nftables_add_address_set(struct nftables *nftables, struct nft_table table, const char *set, int family)
{
    enum { TYPE_IPV4_ADDRESS = 7, TYPE_IPV6_ADDRESS = 8 }; /* nft's numbers, which the kernel only keeps. */
    int code = find_set(nftables, table, set, NULL, NULL);
    if (code == ENOENT) {
        put_header(nftables, NFNL_MSG_BATCH_BEGIN, 0, AF_UNSPEC);
        put_message(nftables, NFT_MSG_NEWTABLE, NLM_F_CREATE, table);
        put_message(nftables, NFT_MSG_NEWSET, NLM_F_CREATE | NLM_F_ACK, table);
        put_text(nftables, NFTA_SET_NAME, set);
        put_number(nftables, NFTA_SET_ID, 1);
        put_number(nftables, NFTA_SET_KEY_TYPE, family == AF_INET6 ? TYPE_IPV6_ADDRESS : TYPE_IPV4_ADDRESS);
        put_number(nftables, NFTA_SET_KEY_LEN, family == AF_INET6 ? sizeof(struct in6_addr) : sizeof(struct in_addr));
        code = commit(nftables);
    }
    return code ? error_from_errno(code, "add set %s to table %s", set, table.name) : NULL;
}

static void note_user_data(void *found, struct slice set)
{
    *(bool *)found = netlink_attribute(set, NFTA_SET_USERDATA).len > 0;
}

struct error *nftables_set_has_user_data(struct nftables *nftables, struct nft_table table, const char *set, bool *ret)
{
    *ret = false;
    return outcome(find_set(nftables, table, set, note_user_data, ret), "look for a set in", table);
}

struct error *nftables_add_member(struct nftables *nftables, struct nft_table table, const char *set, struct slice key)
{
    begin_change(nftables, NFT_MSG_NEWSETELEM, table);
    put_text(nftables, NFTA_SET_ELEM_LIST_SET, set);
    put_nest(nftables, NFTA_SET_ELEM_LIST_ELEMENTS, 3, key);
    put_nest(nftables, NFTA_LIST_ELEM, 2, key);
    put_nest(nftables, NFTA_SET_ELEM_KEY, 1, key);
    put_attribute(nftables, NFTA_DATA_VALUE, key);
    int code = commit(nftables);
    return code ? error_from_errno(code, "add to set %s of table %s", set, table.name) : NULL;
}

struct error *nftables_flush_chain(struct nftables *nftables, struct nft_table table, const char *chain)
{
    int code = find_chain(nftables, table, chain);
    if (code == 0) {
        begin_change(nftables, NFT_MSG_DELRULE, table);
        put_text(nftables, NFTA_RULE_CHAIN, chain);
        code = commit(nftables);
    }
    return outcome(code, "flush a chain of", table);
}

struct jump_search {
    const char *target;
    struct buffer rule; /* The attributes of the first that is found. */
};

static void find_jump(void *context, struct slice rule)
{
    struct jump_search *search = context;
    struct slice expressions = netlink_attribute(rule, NFTA_RULE_EXPRESSIONS), expression;
    while (search->rule.len == 0 && netlink_take_attribute(&expressions, NFTA_LIST_ELEM, &expression)) {
        struct slice data = netlink_attribute(netlink_attribute(expression, NFTA_EXPR_DATA), NFTA_IMMEDIATE_DATA);
        if (slice_is(netlink_text_attribute(expression, NFTA_EXPR_NAME), "immediate") &&
            slice_is(netlink_text_attribute(netlink_attribute(data, NFTA_DATA_VERDICT), NFTA_VERDICT_CHAIN),
                     search->target))
            buffer_add(&search->rule, rule);
    }
}

/* ESRCH if none is left. */
static int delete_one_jump(struct nftables *nftables, struct nft_table table, const char *chain)
{
    struct jump_search search = {.target = chain};
    put_message(nftables, NFT_MSG_GETRULE, NLM_F_DUMP, table);
    int code = exchange(nftables, find_jump, &search);
    AUTO_BUFFER struct buffer rule = search.rule;
    if (code || rule.len == 0)
        return code ? code : ESRCH;
    begin_change(nftables, NFT_MSG_DELRULE, table);
    put_attribute(nftables, NFTA_RULE_CHAIN, netlink_attribute(buffer_slice(&rule), NFTA_RULE_CHAIN));
    put_attribute(nftables, NFTA_RULE_HANDLE, netlink_attribute(buffer_slice(&rule), NFTA_RULE_HANDLE));
    return commit(nftables);
}

struct error *nftables_delete_chain(struct nftables *nftables, struct nft_table table, const char *chain)
{
    enum { MAX_JUMPS = 64 };
    int code = find_chain(nftables, table, chain);
    for (int jumps = 0; code == 0 && jumps < MAX_JUMPS; jumps++)
        code = delete_one_jump(nftables, table, chain);
    if (code == 0 || code == ESRCH) {
        begin_change(nftables, NFT_MSG_DELCHAIN, table);
        put_text(nftables, NFTA_CHAIN_NAME, chain);
        code = commit(nftables);
    }
    return outcome(code, "delete a chain of", table);
}

struct error *nftables_delete_table(struct nftables *nftables, struct nft_table table)
{
    put_message(nftables, NFT_MSG_GETTABLE, NLM_F_ACK, table);
    int code = exchange(nftables, NULL, NULL);
    if (code == 0) {
        begin_change(nftables, NFT_MSG_DELTABLE, table);
        code = commit(nftables);
    }
    return outcome(code, "delete", table);
}
