/* A pod's DNS query, and the response to it. */
#include "fuzz.h"

#include "mesh/dns_message.h"

static void answer(struct slice message, enum dns_transport transport)
{
    struct dns_query query, echo;
    enum dns_message_kind kind = dns_query_parse(message, &query);
    if (kind == DNS_NOT_A_QUERY)
        return;
    struct ip_addr addresses[64];
    for (size_t i = 0; i < ARRAY_LEN(addresses); i++)
        CHECK(ip_addr_from_bytes(slice_of("0123456789abcdef", i % 2 ? 4 : 16), &addresses[i]));
    struct dns_answer content = {.rcode = DNS_RCODE_SERVFAIL};
    if (kind == DNS_PLAIN_QUERY) {
        CHECK(strlen(query.name) <= DNS_MAX_NAME_LEN);
        content = (struct dns_answer){
            .alias = query.id % 2 ? query.name : NULL, .addresses = addresses, .address_count = ARRAY_LEN(addresses)};
    }
    AUTO_BUFFER struct buffer out = {0};
    dns_response_build(&query, &content, transport, &out);
    struct slice rest = buffer_slice(&out), response = rest;
    CHECK(transport == DNS_OVER_TCP ? dns_take_tcp_message(&rest, &response) && rest.len == 0
                                    : out.len <= query.udp_limit);
    /* Two servers can never answer each other for ever. */
    CHECK(dns_query_parse(response, &echo) == DNS_NOT_A_QUERY);
    uint16_t id;
    CHECK(slice_take_be16(&response, &id) && id == query.id);
}

void fuzz(struct slice input)
{
    answer(input, DNS_OVER_UDP);
    for (struct slice message; dns_take_tcp_message(&input, &message);)
        answer(message, DNS_OVER_TCP);
}
