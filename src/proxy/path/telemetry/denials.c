#include "proxy/path/telemetry/denials.h"

#include "base/clock.h"
#include "base/list.h"
#include "base/map.h"
#include "base/text.h"

#include <pthread.h>

enum { MAX_DENIALS = 256, MAX_VALUE_LEN = 512 };

/* An entry's key is their values in this order, each with a NUL after it. */
static const char *const field_names[] = {"direction", "src",         "srcWorkload", "srcIdentity",
                                          "dst",       "dstWorkload", "dstService",  "reason"};

struct entry {
    struct list link;
    struct buffer key;
    uint64_t count;
    int64_t first_ms, last_ms;
};

struct denials {
    pthread_mutex_t lock;
    struct list by_age; /* The latest is last. */
    struct map by_key;
};

struct denials *denials_new(void)
{
    struct denials *denials = NEW(struct denials);
    pthread_mutex_init(&denials->lock, NULL);
    list_init(&denials->by_age);
    return denials;
}

static void forget(struct denials *denials, struct entry *entry)
{
    map_remove(&denials->by_key, buffer_slice(&entry->key));
    list_remove(&entry->link);
    buffer_done(&entry->key);
    free(entry);
}

void denials_free(struct denials *denials)
{
    LIST_FOR_EACH (struct entry, entry, &denials->by_age, link)
        forget(denials, entry);
    map_done(&denials->by_key);
    pthread_mutex_destroy(&denials->lock);
    free(denials);
}

static void add_value(struct buffer *key, const char *value)
{
    struct slice rest = slice_of_text(value);
    text_add_printable(key, slice_take_at_most(&rest, MAX_VALUE_LEN));
    buffer_add_byte(key, '\0');
}

static void add_workload(struct buffer *key, const struct denial *denial, const struct workload *workload, bool is_here)
{
    AUTO_FREE char *name = is_here    ? xasprintf("%s/%s", denial->pod_namespace, denial->pod_name)
                           : workload ? xasprintf("%s/%s", workload->namespace, workload->name)
                                      : NULL;
    add_value(key, name);
}

static void make_key(const struct denial *denial, struct buffer *key)
{
    const struct traffic *traffic = denial->traffic;
    AUTO_BUFFER struct buffer identity = {0};
    traffic_add_source_identity(traffic, &identity);
    add_value(key, traffic->inbound ? "inbound" : "outbound");
    add_value(key, ip_addr_to_text(&traffic->source_address.ip).text);
    add_workload(key, denial, traffic->source, !traffic->inbound);
    add_value(key, buffer_text(&identity));
    add_value(key, ip_port_to_text(&denial->target).text);
    add_workload(key, denial, traffic->destination, traffic->inbound);
    add_value(key, traffic->service ? traffic->service->hostname : NULL);
    add_value(key, denial->reason);
}

static bool is_refusal(const struct denial *denial)
{
    return !denial->traffic->routed || denial->flag == FLAG_DENY || denial->flag == FLAG_NETWORK_POLICY ||
           denial->flag == FLAG_IDENTITY_ERROR || denial->flag == FLAG_CERT_REVOKED;
}

void denials_note(struct denials *denials, const struct denial *denial)
{
    if (!is_refusal(denial))
        return;
    AUTO_BUFFER struct buffer key = {0};
    make_key(denial, &key);
    int64_t now_ms = clock_wall_ms();
    pthread_mutex_lock(&denials->lock);
    struct entry *entry = map_get(&denials->by_key, buffer_slice(&key));
    if (entry) {
        list_remove(&entry->link);
    } else {
        if (denials->by_key.len == MAX_DENIALS)
            forget(denials, CONTAINER_OF(denials->by_age.next, struct entry, link));
        entry = xmemdup(&(struct entry){.key = key, .first_ms = now_ms}, sizeof(*entry));
        key = (struct buffer){0};
        map_put(&denials->by_key, buffer_slice(&entry->key), entry);
    }
    entry->count++;
    entry->last_ms = now_ms;
    list_append(&denials->by_age, &entry->link);
    pthread_mutex_unlock(&denials->lock);
}

static json_t *entry_to_json(const struct entry *entry)
{
    json_t *object = json_pack("{sI ss ss}", "count", (json_int_t)entry->count, "firstSeen",
                               time_to_text(entry->first_ms).text, "lastSeen", time_to_text(entry->last_ms).text);
    struct slice rest = buffer_slice(&entry->key), value;
    for (size_t i = 0; i < ARRAY_LEN(field_names) && slice_take_until(&rest, '\0', &value); i++) {
        if (value.len > 0)
            json_object_set_new(object, field_names[i], json_string((const char *)value.data));
    }
    return object;
}

json_t *denials_to_json(struct denials *denials)
{
    json_t *array = must_allocate(json_array());
    pthread_mutex_lock(&denials->lock);
    LIST_FOR_EACH (struct entry, entry, &denials->by_age, link)
        json_array_insert_new(array, 0, entry_to_json(entry));
    pthread_mutex_unlock(&denials->lock);
    return array;
}
