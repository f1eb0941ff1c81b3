#include "mesh/dns_message.h"

#include "base/text.h"

enum {
    HEADER_LEN = 12,
    OPT_RECORD_LEN = 11,
    MAX_LABEL_LEN = 63,
    MAX_WIRE_NAME_LEN = 255,
    CLASS_IN = 1,
    NAME_POINTER = 0xc000,

    FLAG_RESPONSE = 0x8000,
    FLAG_OPCODE = 0x7800,
    FLAG_AUTHORITATIVE = 0x0400,
    FLAG_TRUNCATED = 0x0200,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
    FLAG_CHECKING_DISABLED = 0x0010,
    EDNS_FLAG_DNSSEC_OK = 0x8000,

    CLASSIC_UDP_LIMIT = 512,
    /* RFC 6891 section 6.2.5 advises no more than this, whatever a client offers. */
    LARGEST_UDP_LIMIT = 4096,
};

/* A question's name is the first in its message, so it has nothing to point back to. */
static bool take_uncompressed_name(struct slice *in, struct slice *ret_name)
{
    struct slice rest = *in;
    uint8_t label_len;
    do {
        if (!slice_take_u8(&rest, &label_len) || label_len > MAX_LABEL_LEN || !slice_skip(&rest, label_len))
            return false;
    } while (label_len > 0);
    size_t len = in->len - rest.len;
    return len <= MAX_WIRE_NAME_LEN && slice_take(in, len, ret_name);
}

/* Fails for a label that text could not tell from two, or that holds anything but visible ASCII. */
static bool name_to_text(struct slice name, char text[DNS_MAX_NAME_LEN + 1])
{
    size_t len = 0;
    struct slice label;
    for (uint8_t label_len;
         slice_take_u8(&name, &label_len) && label_len > 0 && slice_take(&name, label_len, &label);) {
        if (len > 0)
            text[len++] = '.';
        for (uint8_t byte; slice_take_u8(&label, &byte);) {
            if (byte <= ' ' || byte > '~' || byte == '.') {
                text[0] = '\0';
                return false;
            }
            text[len++] = (char)(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
        }
    }
    text[len] = '\0';
    return true;
}

/* RFC 6891 section 6.1.2. Options are skipped, as a server does with those that it does not know. */
static bool take_edns(struct slice *in, struct dns_query *query)
{
    uint8_t owner, extended_rcode, version;
    uint16_t type, udp_limit, flags, options_len;
    if (!slice_take_u8(in, &owner) || owner != 0 || !slice_take_be16(in, &type) || type != DNS_TYPE_OPT ||
        !slice_take_be16(in, &udp_limit) || !slice_take_u8(in, &extended_rcode) || !slice_take_u8(in, &version) ||
        !slice_take_be16(in, &flags) || !slice_take_be16(in, &options_len) || !slice_skip(in, options_len))
        return false;
    query->has_edns = true;
    query->wants_dnssec = flags & EDNS_FLAG_DNSSEC_OK;
    query->udp_limit = (uint16_t)min_size(max_size(udp_limit, CLASSIC_UDP_LIMIT), LARGEST_UDP_LIMIT);
    return version == 0;
}

enum dns_message_kind dns_query_parse(struct slice message, struct dns_query *ret)
{
    *ret = (struct dns_query){.udp_limit = CLASSIC_UDP_LIMIT};
    uint16_t questions, answers, authorities, additionals;
    if (!slice_take_be16(&message, &ret->id) || !slice_take_be16(&message, &ret->flags) ||
        !slice_take_be16(&message, &questions) || !slice_take_be16(&message, &answers) ||
        !slice_take_be16(&message, &authorities) || !slice_take_be16(&message, &additionals) ||
        ret->flags & FLAG_RESPONSE)
        return DNS_NOT_A_QUERY;

    struct slice body = message, name;
    uint16_t type, class;
    if (questions != 1 || !take_uncompressed_name(&message, &name) || !slice_take_be16(&message, &type) ||
        !slice_take_be16(&message, &class))
        return DNS_OTHER_QUERY;
    ret->question = slice_take_at_most(&body, body.len - message.len);
    ret->type = type;

    if (answers > 0 || authorities > 0 || additionals > 1 || (additionals == 1 && !take_edns(&message, ret)))
        return DNS_OTHER_QUERY;
    if (message.len > 0 || ret->flags & FLAG_OPCODE || class != CLASS_IN || !name_to_text(name, ret->name))
        return DNS_OTHER_QUERY;
    return DNS_PLAIN_QUERY;
}

/* A response that is being appended to `out`. */
struct response {
    struct buffer *out;
    size_t start;
    size_t limit; /* On its length, leaving room for the OPT record. */
    uint32_t ttl_seconds;
    uint16_t owner; /* The offset of the name that the next record belongs to. */
    uint16_t records;
    bool truncated;
};

static size_t response_len(const struct response *response)
{
    return response->out->len - response->start;
}

static bool add_record(struct response *response, enum dns_type type, struct slice data)
{
    enum { FIXED_LEN = 12 };
    if (response->truncated || response_len(response) + FIXED_LEN + data.len > response->limit) {
        response->truncated = true;
        return false;
    }
    buffer_add_be(response->out, 2, NAME_POINTER | response->owner);
    buffer_add_be(response->out, 2, type);
    buffer_add_be(response->out, 2, CLASS_IN);
    buffer_add_be(response->out, 4, response->ttl_seconds);
    buffer_add_be(response->out, 2, data.len);
    buffer_add(response->out, data);
    response->records++;
    return true;
}

/* An alias that is not a valid name is left out, and the addresses stay with the name that was asked for. */
static void add_alias(struct response *response, const char *alias)
{
    AUTO_BUFFER struct buffer name = {0};
    for (struct slice rest = slice_of_text(alias), label; slice_take_field(&rest, '.', &label);) {
        if (label.len == 0 || label.len > MAX_LABEL_LEN)
            return;
        buffer_add_byte(&name, (uint8_t)label.len);
        buffer_add(&name, label);
    }
    buffer_add_byte(&name, 0);
    if (name.len <= MAX_WIRE_NAME_LEN && add_record(response, DNS_TYPE_CNAME, buffer_slice(&name)))
        response->owner = (uint16_t)(response_len(response) - name.len);
}

static void add_edns(struct buffer *out, const struct dns_query *query)
{
    buffer_add_byte(out, 0);
    buffer_add_be(out, 2, DNS_TYPE_OPT);
    buffer_add_be(out, 2, query->udp_limit);
    buffer_add_be(out, 4, query->wants_dnssec ? EDNS_FLAG_DNSSEC_OK : 0);
    buffer_add_be(out, 2, 0);
}

static void store_header(const struct response *response, const struct dns_query *query, uint16_t flags)
{
    flags |= FLAG_RESPONSE | FLAG_RECURSION_AVAILABLE;
    flags |= query->flags & (FLAG_OPCODE | FLAG_RECURSION_DESIRED | FLAG_CHECKING_DISABLED);
    const uint16_t fields[] = {query->id, flags, query->question.len > 0, response->records, 0, query->has_edns};
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        store_be(response->out->data + response->start + 2 * i, 2, fields[i]);
}

void dns_response_build(const struct dns_query *query, const struct dns_answer *answer, enum dns_transport transport,
                        struct buffer *out)
{
    bool over_tcp = transport == DNS_OVER_TCP;
    if (over_tcp)
        buffer_add_be(out, 2, 0);
    struct response response = {
        .out = out,
        .start = out->len,
        .limit = (over_tcp ? DNS_MAX_MESSAGE_LEN : query->udp_limit) - (query->has_edns ? OPT_RECORD_LEN : 0),
        .ttl_seconds = answer->ttl_seconds,
        .owner = HEADER_LEN,
    };
    buffer_add(out, slice_of((const uint8_t[HEADER_LEN]){0}, HEADER_LEN));
    buffer_add(out, query->question);

    if (!text_is_empty(answer->alias))
        add_alias(&response, answer->alias);
    for (size_t i = 0; i < answer->address_count; i++) {
        enum dns_type type = ip_addr_family(&answer->addresses[i]) == AF_INET ? DNS_TYPE_A : DNS_TYPE_AAAA;
        if (type == query->type)
            add_record(&response, type, ip_addr_slice(&answer->addresses[i]));
    }
    if (query->has_edns)
        add_edns(out, query);

    /* After TCP a client has no larger transport to try, so it gets the records that fit as a whole answer. */
    store_header(&response, query,
                 answer->rcode | (answer->authoritative ? FLAG_AUTHORITATIVE : 0) |
                     (response.truncated && !over_tcp ? FLAG_TRUNCATED : 0));
    if (over_tcp)
        store_be(out->data + response.start - 2, 2, response_len(&response));
}

bool dns_take_tcp_message(struct slice *in, struct slice *ret_message)
{
    struct slice rest = *in;
    uint16_t len;
    if (!slice_take_be16(&rest, &len) || !slice_take(&rest, len, ret_message))
        return false;
    *in = rest;
    return true;
}

const char *dns_type_name(uint16_t type)
{
    static const char *const names[] = {
        [1] = "a",    [2] = "ns",    [5] = "cname", [6] = "soa",    [12] = "ptr",  [15] = "mx",
        [16] = "txt", [28] = "aaaa", [33] = "srv",  [35] = "naptr", [64] = "svcb", [65] = "https",
    };
    return type < ARRAY_LEN(names) && names[type] ? names[type] : "other";
}
