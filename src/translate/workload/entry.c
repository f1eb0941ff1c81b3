#include "translate/workload/entry.h"

#include "kube/conventions/enrolment.h"
#include "translate/multi/gateways.h"
#include "translate/places.h"
#include "translate/status.h"
#include "translate/waypoint/outcome.h"

struct workload_entry {
    struct record base;
    struct entry_workload entry; /* Zeroed if the object gives no workload. */
};

static bool describe(const struct translator *translator, const struct workload_record *record,
                     struct workload_draft *draft)
{
    const struct entry_workload *entry = CONTAINER_OF(record, struct entry_workload, workload);
    draft->workload = (struct workload){
        .name = entry->owner->name,
        .workload_name = text_or(entry->workload_name, entry->owner->name),
        .hostname = entry->hostname,
        .addresses = &entry->ip,
        .address_count = entry->ip.len > 0,
        .network = text_or(entry->network, local_network(translator)),
        .service_account = entry->service_account,
        .locality = entry->locality,
        .capacity = entry->weight,
        .has_capacity = entry->weight > 0,
    };
    if (record->kind == KIND_WORKLOAD_ENTRY) {
        services_of_workload(translator, record, draft);
        return true;
    }
    service_add_member(translator, entry->hosts, entry->host_count, record, draft);
    return draft->services.len > 0;
}

void entry_workload_init(struct entry_workload *entry, const struct record *owner, struct scope *scope,
                         const json_t *object, const json_t *labels)
{
    entry->owner = owner;
    entry->workload = (struct workload_record){
        .scope = scope,
        .describe = describe,
        .kind = owner->kind,
        .captured = text_equal(object_annotation(object, REDIRECTION_ANNOTATION), "enabled"),
    };
    label_index_add(&scope->labels, &entry->workload.selectable, labels);
}

static const char *take_place(struct arena *arena, struct slice *path)
{
    struct slice place = {0};
    slice_take_field(path, '/', &place);
    return arena_dup(arena, place);
}

void entry_workload_read(struct entry_workload *entry, struct arena *arena, const json_t *spec, const json_t *labels)
{
    if (!ip_addr_parse(slice_of_text(JSON_TEXT(spec, "address")), &entry->ip))
        entry->hostname = keep_text(arena, JSON_TEXT(spec, "address"));
    entry->network = keep_text(arena, JSON_TEXT(spec, "network"));
    entry->service_account = keep_text(arena, JSON_TEXT(spec, "serviceAccount"));
    entry->weight = (uint32_t)json_integer_value(JSON_AT(spec, "weight"));
    struct slice locality = slice_of_text(JSON_TEXT(spec, "locality"));
    entry->locality.region = take_place(arena, &locality);
    entry->locality.zone = take_place(arena, &locality);
    entry->locality.subzone = take_place(arena, &locality);
    entry->workload.waypoint = waypoint_wish_read(arena, labels, NULL);

    json_t *numbers = JSON_AT(spec, "ports"), *number;
    struct named_port *ports = ARENA_NEW(arena, struct named_port, json_object_size(numbers));
    const char *name;
    json_object_foreach (numbers, name, number)
        ports[entry->workload.port_count++] =
            (struct named_port){keep_text(arena, name), .number = (uint16_t)json_integer_value(number)};
    named_ports_sort(ports, entry->workload.port_count);
    entry->workload.ports = ports;
}

void entry_workload_claim(struct translator *translator, struct entry_workload *entry)
{
    const struct record *owner = entry->owner;
    AUTO_FREE char *uid =
        xasprintf("%s/networking.istio.io/%s/%s/%s%s%s", translator->settings.cluster_id, kind_info(owner->kind)->name,
                  owner->scope->name, owner->name, entry->uid_suffix ? "/" : "", text_or(entry->uid_suffix, ""));
    workload_record_claim(translator, &entry->workload, uid);
}

void entry_workload_notices(const struct translator *translator, const struct entry_workload *entry, notice_fn *visit,
                            void *context)
{
    const struct record *owner = entry->owner;
    workload_record_notices(translator, &entry->workload, owner->name, visit, context);
    if (text_is_empty(entry->network))
        return;
    cluster_consult(translator, (struct object_ref){KIND_NAMESPACE, NULL, translator->settings.system_namespace});
    if (text_equal(entry->network, local_network(translator)))
        return;
    bool is_withheld = translator->settings.multi_network;
    if (!is_withheld && network_declared_gateway(translator, entry->network))
        return;
    AUTO_FREE char *text =
        xasprintf("%s is on another network, %s, so no service can reach it",
                  text_or(entry->hostname, ip_addr_to_text(&entry->ip).text),
                  is_withheld ? "where only the pods of remote clusters count" : "to which Lateen knows no gateway");
    visit(context, &(struct notice){record_ref(owner), NOTICE_DISPLACED,
                                    owner->kind == KIND_WORKLOAD_ENTRY ? "spec.network" : "spec.endpoints", text});
}

bool entry_address_is_usable(struct record *record, const char *address, const char *field)
{
    if (!slice_starts_with(slice_of_text(address), "unix://"))
        return true;
    record_note(record, NOTICE_IGNORED, field, "a Unix socket cannot be an endpoint in ambient mode");
    return false;
}

static void read_spec(struct workload_entry *record, struct scope *scope, const json_t *object)
{
    const json_t *spec = JSON_AT(object, "spec");
    if (!entry_address_is_usable(&record->base, JSON_TEXT(spec, "address"), "spec.address"))
        return;
    AUTO_JSON json_t *labels = json_object();
    json_object_update(labels, JSON_AT(spec, "labels"));
    json_object_update(labels, object_labels(object));
    entry_workload_init(&record->entry, &record->base, scope, object, labels);
    entry_workload_read(&record->entry, &record->base.arena, spec, labels);
    const char *group = object_annotation(object, "istio.io/autoRegistrationGroup");
    record->entry.workload_name =
        keep_text(&record->base.arena, text_or(group, JSON_TEXT(labels, "service.istio.io/workload-name")));
    if (JSON_AT(object, "metadata", "annotations", "proxy.istio.io/health-checks-enabled"))
        record_note(&record->base, NOTICE_IGNORED, "metadata.annotations.proxy.istio.io/health-checks-enabled",
                    "an entry always counts as healthy");
}

static struct error *entry_read(const struct translator *translator, struct scope *scope, const json_t *object,
                                void *old UNUSED, void **ret_record)
{
    AUTO_RECORD struct workload_entry *record = RECORD_NEW(struct workload_entry, KIND_WORKLOAD_ENTRY, scope, object);
    if (!record_note_if_foreign(translator, &record->base, object)) {
        TRY(refuse_invalid_spec(KIND_WORKLOAD_ENTRY, object));
        read_spec(record, scope, object);
    }
    *ret_record = TAKE_PTR(record);
    return NULL;
}

static void entry_replace(struct translator *translator, struct scope *scope, void *old_record, void *fresh_record)
{
    struct workload_entry *old = old_record, *fresh = fresh_record;
    if (fresh && fresh->entry.owner)
        entry_workload_claim(translator, &fresh->entry);
    if (old)
        workload_record_release(scope, &old->entry.workload);
    record_free(old);
}

static void entry_touch(const void *record)
{
    resource_touch(((const struct workload_entry *)record)->entry.workload.selectable.resource);
}

static void entry_notices(const struct translator *translator, const void *record, notice_fn *visit, void *context)
{
    const struct entry_workload *entry = &((const struct workload_entry *)record)->entry;
    record_notices(translator, record, visit, context);
    if (entry->owner)
        entry_workload_notices(translator, entry, visit, context);
}

static void entry_conditions(const struct translator *translator, const void *record, json_t *conditions)
{
    const struct entry_workload *entry = &((const struct workload_entry *)record)->entry;
    conditions_add_warning(translator, record, conditions);
    if (!entry->owner)
        return;
    struct binding binding = waypoint_bind_workload(translator, entry->workload.scope, entry->workload.waypoint);
    binding_add_condition(&binding, conditions);
}

const struct reader_of_kind workload_entry_reader = {
    .read = entry_read,
    .name = record_name,
    .replace = entry_replace,
    .touch = entry_touch,
    .notices = entry_notices,
    .conditions = entry_conditions,
};
