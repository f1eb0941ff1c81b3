/* ServiceEntry and WorkloadEntry. The limits are those of Istio's CRDs. */
#include "kube/schema/formats.h"
#include "kube/schema/kinds.h"

#include <ctype.h>
#include <stdio.h>

enum { MAX_HOSTS = 256, MAX_ADDRESSES = 256, MAX_PORTS = 256, MAX_ENDPOINTS = 4096, MAX_ENDPOINT_PORTS = 128 };

/* Istio takes names in any case, and with a final dot. */
static const char *check_ignoring_case(struct slice text, format_fn *format, const char *problem)
{
    AUTO_FREE char *lower = slice_dup(text);
    for (char *at = lower; *at; at++)
        *at = (char)tolower((uint8_t)*at);
    return format(lower) ? problem : NULL;
}

static const char *check_host_name(struct slice name)
{
    slice_take_suffix(&name, ".");
    const uint8_t *dot = name.len > 0 ? memrchr(name.data, '.', name.len) : NULL;
    struct slice last_label = name;
    uint64_t number;
    slice_skip(&last_label, dot ? (size_t)(dot + 1 - name.data) : 0);
    if (slice_parse_uint(last_label, UINT64_MAX, &number))
        return "is not a host name: its last part is a number";
    return check_ignoring_case(name, format_dns_subdomain, "is not a host name, with no scheme, port or path");
}

static const char *format_host(const char *text)
{
    struct slice name = slice_of_text(text);
    if (slice_is(name, "*"))
        return "must name a domain, as *.example.com does";
    if (slice_take_prefix(&name, "*") && !slice_take_prefix(&name, "."))
        slice_take_prefix(&name, "-");
    return check_host_name(name);
}

static const char *format_address(const char *text)
{
    struct slice address = slice_of_text(text);
    if (address.len == 0 || !format_ip(text) || slice_starts_with(address, "unix://") || !check_host_name(address))
        return NULL;
    return "is neither an IP address nor a host name";
}

static const char *format_name_of_port(const char *text)
{
    return check_ignoring_case(slice_of_text(text), format_dns_label, "must be 1 to 63 letters, digits and '-'");
}

static const char *format_protocol(const char *text)
{
    struct slice rest = SLICE_LITERAL("TCP TLS HTTP HTTPS HTTP2 HTTP_PROXY GRPC GRPC-Web Mongo MySQL Redis UDP HBONE "
                                      "DoubleHBONE"),
                 known;
    while (slice_take_field(&rest, ' ', &known)) {
        if (*text == '\0' || slice_is_ignoring_case(known, text))
            return NULL;
    }
    return "is not a protocol that Istio knows, such as TCP, TLS, HTTP, HTTPS, HTTP2 or GRPC";
}

static const char *format_account(const char *text)
{
    return *text ? format_dns_subdomain(text) : NULL;
}

static bool check_workload(struct checker *checker, const json_t *workload)
{
    return *JSON_TEXT(workload, "address") || *JSON_TEXT(workload, "network") ||
           checker_fail(checker, "address", "is required, unless a network is given");
}

static const struct schema workload = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("address", STRING_AS(format_address)),
                     OPTIONAL("ports", SCHEMA(.type = SCHEMA_MAP, .format = format_name_of_port,
                                              .items = &port_number_schema, .max = MAX_ENDPOINT_PORTS)),
                     OPTIONAL("labels", &label_pairs_schema), OPTIONAL("network", &string_schema),
                     OPTIONAL("locality", &string_schema), OPTIONAL("serviceAccount", STRING_AS(format_account)),
                     OPTIONAL("weight", SCHEMA(.type = SCHEMA_INTEGER, .max = UINT32_MAX))),
    .check = check_workload,
};
const struct schema workload_entry_schema = OBJECT_WITH(REQUIRED("spec", &workload));

static const struct schema port = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("number", &port_number_schema), REQUIRED("name", STRING_AS(format_name_of_port)),
                     OPTIONAL("protocol", STRING_AS(format_protocol)), OPTIONAL("targetPort", &port_number_schema)),
};

/* The first of `ports` with that value in that field, or their count. */
static size_t find_port(const json_t *ports, const char *field, const json_t *value)
{
    size_t i = 0;
    while (i < json_array_size(ports) && !json_equal(JSON_AT(json_array_get(ports, i), field), value))
        i++;
    return i;
}

static bool check_distinct_ports(struct checker *checker, const json_t *ports)
{
    static const char *const fields[] = {"number", "name"};
    for (size_t i = 0; i < json_array_size(ports); i++) {
        for (size_t j = 0; j < ARRAY_LEN(fields); j++) {
            char path[48];
            snprintf(path, sizeof(path), "[%zu].%s", i, fields[j]);
            if (find_port(ports, fields[j], JSON_AT(json_array_get(ports, i), fields[j])) < i)
                return checker_fail(checker, path, "is also that of an earlier port");
        }
    }
    return true;
}

static bool check_endpoint(struct checker *checker, const json_t *spec, size_t index)
{
    const json_t *endpoint = json_array_get(JSON_AT(spec, "endpoints"), index), *ports = JSON_AT(spec, "ports");
    const char *address = JSON_TEXT(endpoint, "address"), *name;
    char path[128];
    snprintf(path, sizeof(path), "endpoints[%zu].address", index);
    if (text_equal(JSON_TEXT(spec, "resolution"), "STATIC") && !check_host_name(slice_of_text(address)))
        return checker_fail(checker, path, "must be an IP address; a host name needs resolution DNS");
    json_t *own_ports = JSON_AT(endpoint, "ports"), *number;
    json_object_foreach (own_ports, name, number) {
        AUTO_JSON json_t *wanted = json_string(name);
        snprintf(path, sizeof(path), "endpoints[%zu].ports.%s", index, name);
        if (find_port(ports, "name", wanted) == json_array_size(ports))
            return checker_fail(checker, path, "is not the name of one of the entry's ports");
    }
    return true;
}

static bool check_endpoints(struct checker *checker, const json_t *spec, const char *resolution)
{
    size_t count = json_array_size(JSON_AT(spec, "endpoints"));
    if (count > 0 && JSON_AT(spec, "workloadSelector"))
        return checker_fail(checker, "", "can have only one of endpoints and workloadSelector");
    if (count > 0 && words_include("NONE DYNAMIC_DNS", resolution))
        return checker_fail(checker, "endpoints", "need resolution STATIC or DNS, not %s", resolution);
    if (count > 1 && text_equal(resolution, "DNS_ROUND_ROBIN"))
        return checker_fail(checker, "endpoints", "can be only one for resolution DNS_ROUND_ROBIN");
    for (size_t i = 0; i < count; i++) {
        if (!check_endpoint(checker, spec, i))
            return false;
    }
    return true;
}

static size_t count_holding(const json_t *texts, char byte)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(texts); i++)
        count += strchr(json_text(json_array_get(texts, i)), byte) != NULL;
    return count;
}

static bool check_entry(struct checker *checker, const json_t *spec)
{
    const char *resolution = text_or(JSON_TEXT(spec, "resolution"), "NONE");
    const json_t *hosts = JSON_AT(spec, "hosts"), *addresses = JSON_AT(spec, "addresses");
    if (count_holding(addresses, '/') > 0 && !words_include("NONE STATIC", resolution))
        return checker_fail(checker, "addresses", "can hold a range only for resolution NONE or STATIC");
    if (words_include("DNS DNS_ROUND_ROBIN", resolution) && json_array_size(JSON_AT(spec, "endpoints")) == 0 &&
        count_holding(hosts, '*') > 0)
        return checker_fail(checker, "hosts", "cannot hold a wildcard for resolution %s without endpoints", resolution);
    if (text_equal(resolution, "DYNAMIC_DNS") &&
        (count_holding(hosts, '*') < json_array_size(hosts) || json_array_size(addresses) > 0))
        return checker_fail(checker, "resolution", "DYNAMIC_DNS is for wildcard hosts without addresses");
    return check_endpoints(checker, spec, resolution);
}

static const struct schema entry = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(
        REQUIRED("hosts", SCHEMA(.type = SCHEMA_LIST, .items = STRING_AS(format_host), .min = 1, .max = MAX_HOSTS)),
        OPTIONAL("addresses", SCHEMA(.type = SCHEMA_LIST, .items = STRING_AS(format_ip_range), .max = MAX_ADDRESSES)),
        OPTIONAL("ports", SCHEMA(.type = SCHEMA_LIST, .items = &port, .max = MAX_PORTS, .check = check_distinct_ports)),
        OPTIONAL("location", ONE_OF("MESH_EXTERNAL MESH_INTERNAL")),
        OPTIONAL("resolution", ONE_OF("NONE STATIC DNS DNS_ROUND_ROBIN DYNAMIC_DNS")),
        OPTIONAL("endpoints", SCHEMA(.type = SCHEMA_LIST, .items = &workload, .max = MAX_ENDPOINTS)),
        OPTIONAL("workloadSelector",
                 SCHEMA(.type = SCHEMA_RECORD, .fields = FIELDS(OPTIONAL("labels", &label_pairs_schema)))),
        OPTIONAL("exportTo", LIST_OF(&string_schema)), OPTIONAL("subjectAltNames", LIST_OF(&string_schema))),
    .check = check_entry,
};
const struct schema service_entry_schema = OBJECT_WITH(REQUIRED("spec", &entry));
