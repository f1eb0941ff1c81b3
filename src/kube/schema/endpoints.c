/* EndpointSlice, and the older Endpoints. */
#include "base/address.h"
#include "kube/schema/formats.h"
#include "kube/schema/kinds.h"

#include <stdio.h>

enum { MAX_ENDPOINTS = 1000, MAX_ADDRESSES = 100 }; /* As in the API server. */

static const struct schema target = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("kind", &string_schema), OPTIONAL("namespace", &string_schema),
                     OPTIONAL("name", &string_schema), OPTIONAL("uid", &string_schema)),
    .unread = "apiVersion fieldPath resourceVersion",
};

static const struct schema port = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("name", &string_schema), OPTIONAL("port", &port_number_schema),
                     OPTIONAL("protocol", &protocol_schema)),
    .unread = "appProtocol",
};

static const struct schema endpoint = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(
        REQUIRED("addresses", SCHEMA(.type = SCHEMA_LIST, .items = &string_schema, .min = 1, .max = MAX_ADDRESSES)),
        OPTIONAL("conditions", SCHEMA(.type = SCHEMA_RECORD, .fields = FIELDS(OPTIONAL("ready", &boolean_schema)),
                                      .unread = "serving terminating")),
        OPTIONAL("targetRef", &target)),
    .unread = "hostname nodeName zone hints deprecatedTopology",
    .growing = true,
};

static bool check_addresses(struct checker *checker, const json_t *slice)
{
    const char *type = JSON_TEXT(slice, "addressType");
    const json_t *endpoints = text_equal(type, "FQDN") ? NULL : JSON_AT(slice, "endpoints");
    for (size_t i = 0; i < json_array_size(endpoints); i++) {
        const json_t *addresses = JSON_AT(json_array_get(endpoints, i), "addresses");
        for (size_t j = 0; j < json_array_size(addresses); j++) {
            const char *text = json_text(json_array_get(addresses, j));
            struct ip_addr ip;
            if (ip_addr_parse(slice_of_text(text), &ip) && (ip.len == 16) == text_equal(type, "IPv6"))
                continue;
            char path[80];
            snprintf(path, sizeof(path), "endpoints[%zu].addresses[%zu]", i, j);
            return checker_fail(checker, path, "\"%.100s\" is not an %s address", text, type);
        }
    }
    return true;
}

const struct schema endpoint_slice_schema = {
    .type = SCHEMA_RECORD,
    .fields =
        OBJECT_FIELDS(REQUIRED("addressType", ONE_OF("IPv4 IPv6 FQDN")), OPTIONAL("ports", LIST_OF(&port)),
                      OPTIONAL("endpoints", SCHEMA(.type = SCHEMA_LIST, .items = &endpoint, .max = MAX_ENDPOINTS))),
    .check = check_addresses,
};

static const struct schema address = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("ip", STRING_AS(format_ip)), OPTIONAL("targetRef", &target)),
    .unread = "hostname nodeName",
};

static const struct schema subset = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("addresses", LIST_OF(&address)), OPTIONAL("notReadyAddresses", LIST_OF(&address)),
                     OPTIONAL("ports", LIST_OF(&port))),
};

const struct schema endpoints_schema = {
    .type = SCHEMA_RECORD,
    .fields = OBJECT_FIELDS(OPTIONAL("subsets", LIST_OF(&subset))),
};
