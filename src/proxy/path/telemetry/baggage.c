#include "proxy/path/telemetry/baggage.h"

#include "base/random.h"
#include "base/text.h"

enum { MAX_VALUE_LEN = 253 }; /* That of a Kubernetes name. */

static const char *const owner_keys[] = {
    [WORKLOAD_DEPLOYMENT] = "k8s.deployment.name",
    [WORKLOAD_CRONJOB] = "k8s.cronjob.name",
    [WORKLOAD_POD] = "k8s.pod.name",
    [WORKLOAD_JOB] = "k8s.job.name",
};

enum item { ITEM_CLUSTER, ITEM_NAMESPACE, ITEM_OWNER, ITEM_NAME, ITEM_VERSION, ITEM_REGION, ITEM_ZONE, ITEM_COUNT };

static const char *const keys[ITEM_COUNT] = {
    [ITEM_CLUSTER] = "k8s.cluster.name", [ITEM_NAMESPACE] = "k8s.namespace.name",
    [ITEM_NAME] = "service.name",        [ITEM_VERSION] = "service.version",
    [ITEM_REGION] = "cloud.region",      [ITEM_ZONE] = "cloud.availability_zone",
};

/* Peers do not unescape, so a value that would need it is left out. */
static bool is_plain(struct slice value)
{
    if (value.len == 0 || value.len > MAX_VALUE_LEN)
        return false;
    for (uint8_t byte; slice_take_u8(&value, &byte);) {
        if (byte <= ' ' || byte > '~' || byte == ',' || byte == ';' || byte == '"' || byte == '\\')
            return false;
    }
    return true;
}

void baggage_add(const struct workload *workload, struct buffer *out)
{
    const char *values[ITEM_COUNT] = {
        workload->cluster_id,         workload->namespace,       workload->workload_name, workload->canonical_name,
        workload->canonical_revision, workload->locality.region, workload->locality.zone,
    };
    const char *separator = "";
    for (enum item item = 0; item < ITEM_COUNT; item++) {
        if (!is_plain(slice_of_text(values[item])))
            continue;
        buffer_add_text(out, separator);
        buffer_add_text(out, item == ITEM_OWNER ? owner_keys[workload->type] : keys[item]);
        buffer_add_byte(out, '=');
        buffer_add_text(out, values[item]);
        separator = ",";
    }
}

static enum item item_named(struct slice key)
{
    for (size_t i = 0; i < ARRAY_LEN(owner_keys); i++) {
        if (slice_is(key, owner_keys[i]))
            return ITEM_OWNER;
    }
    enum item item = 0;
    while (item < ITEM_COUNT && !(keys[item] && slice_is(key, keys[item])))
        item++;
    return item;
}

const struct workload *baggage_parse(struct slice header)
{
    char values[ITEM_COUNT][MAX_VALUE_LEN + 1] = {0};
    bool found = false;
    for (struct slice member, key; slice_take_field(&header, ',', &member);) {
        enum item item = slice_take_until(&member, '=', &key) ? item_named(slice_trim(key)) : ITEM_COUNT;
        if (item < ITEM_COUNT && is_plain(member))
            found |= slice_copy_text(member, values[item], sizeof(values[item]));
    }
    if (!found)
        return NULL;
    return workload_seal(&(struct workload){
        .cluster_id = text_or(values[ITEM_CLUSTER], "unknown"), /* Sealing would fill in a default. */
        .namespace = values[ITEM_NAMESPACE],
        .workload_name = values[ITEM_OWNER],
        .canonical_name = values[ITEM_NAME],
        .canonical_revision = values[ITEM_VERSION],
        .locality = {.region = values[ITEM_REGION], .zone = values[ITEM_ZONE]},
    });
}

void forwarded_add(const struct ip_port *client, const struct service *service, struct buffer *out)
{
    buffer_add_text(out, "for=\"");
    buffer_add_text(out, ip_port_to_text(client).text);
    buffer_add_byte(out, '"');
    if (service && is_plain(slice_of_text(service->hostname))) {
        buffer_add_text(out, ";host=");
        buffer_add_text(out, service->hostname);
    }
}

/* RFC 7239: elements are separated by commas, and their pairs by semicolons. */
struct slice forwarded_host(struct slice header)
{
    for (struct slice element; slice_take_field(&header, ',', &element);) {
        for (struct slice pair, name; slice_take_field(&element, ';', &pair);) {
            if (!slice_take_until(&pair, '=', &name) || !slice_is_ignoring_case(slice_trim(name), "host"))
                continue;
            pair = slice_trim(pair);
            if (slice_take_prefix(&pair, "\""))
                slice_take_suffix(&pair, "\"");
            return is_plain(pair) ? pair : (struct slice){0};
        }
    }
    return (struct slice){0};
}

void traceparent_add(struct buffer *out)
{
    uint64_t trace[2] = {random_u64(), random_u64()}, span = random_u64();
    buffer_add_text(out, "00-");
    text_add_hex(out, slice_of(trace, sizeof(trace)));
    buffer_add_byte(out, '-');
    text_add_hex(out, slice_of(&span, sizeof(span)));
    buffer_add_text(out, "-00");
}
