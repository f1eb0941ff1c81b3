/* DNS messages (RFC 1035, RFC 6891), as far as a server that answers with addresses needs them. No I/O. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"

enum {
    DNS_PORT = 53,
    DNS_MAX_MESSAGE_LEN = 65535,
    DNS_MAX_NAME_LEN = 253, /* As text, without the final dot. */
};

enum dns_type { DNS_TYPE_A = 1, DNS_TYPE_CNAME = 5, DNS_TYPE_AAAA = 28, DNS_TYPE_OPT = 41 };

enum dns_rcode {
    DNS_RCODE_NOERROR = 0,
    DNS_RCODE_SERVFAIL = 2,
    DNS_RCODE_NXDOMAIN = 3,
    DNS_RCODE_NOTIMP = 4,
};

enum dns_transport { DNS_OVER_UDP, DNS_OVER_TCP };

enum dns_message_kind {
    DNS_NOT_A_QUERY, /* A response, or too short for a header. It must not be answered. */
    DNS_OTHER_QUERY, /* Malformed, signed, another opcode, class or EDNS version, or a name that is not plain text. */
    DNS_PLAIN_QUERY, /* One question of class IN. */
};

struct dns_query {
    uint16_t id;
    uint16_t flags;
    struct slice question;           /* As it was sent; borrowed from the message. Empty if it cannot be read. */
    uint16_t type;                   /* 0 if the question cannot be read. */
    char name[DNS_MAX_NAME_LEN + 1]; /* Lower case, without the final dot. Only for a plain query. */
    bool has_edns;
    bool wants_dnssec;
    uint16_t udp_limit; /* The longest UDP response that the client takes. */
};

/* Any query, plain or not, can be given a response that has only an rcode. */
enum dns_message_kind dns_query_parse(struct slice message, struct dns_query *ret);

struct dns_answer {
    enum dns_rcode rcode;
    bool authoritative;
    uint32_t ttl_seconds;
    const char *alias; /* If not empty, a CNAME to this name comes first, and this name owns the addresses. */
    const struct ip_addr *addresses; /* Those that are not of the type asked for are left out. */
    size_t address_count;
};

/* Appends the response to `out`, after its length if the transport is TCP. A UDP response that is too long for
 * the client has the records that fit, and is marked as truncated. */
void dns_response_build(const struct dns_query *query, const struct dns_answer *answer, enum dns_transport transport,
                        struct buffer *out);

/* RFC 1035 section 4.2.2: over TCP, a two-byte length precedes each message. Fails until one is complete. */
bool dns_take_tcp_message(struct slice *in, struct slice *ret_message);

/* "a", "aaaa", "srv" and so on; "other" for a type that is rarely asked for. */
const char *dns_type_name(uint16_t type);
