#include "cli/status/health.h"

#include "base/clock.h"
#include "cli/names.h"
#include "cli/view/pods.h"
#include "cli/view/sync.h"

#define CA_NOTICE_MS HOURS(24 * 30)
#define CERTIFICATE_NOTICE_MS MINUTES(10)

static const struct finding_type
    not_installed = {"LAT0301", FINDING_ERROR, "run 'lateen install', or name its namespace with --system-namespace"},
    not_ready = {"LAT0302", FINDING_ERROR, "read its log and events, with 'kubectl logs' and 'kubectl describe'"},
    part_missing = {"LAT0303", FINDING_ERROR, "give the agent and the proxy the same nodeSelector and tolerations"},
    unreachable = {"LAT0304", FINDING_WARNING, "check that you may use pods/portforward in the system namespace"},
    out_of_sync = {"LAT0305", FINDING_ERROR,
                   "read the proxy's log, and check that its control plane runs and is reachable"},
    certificate_trouble = {"LAT0306", FINDING_ERROR, "read the logs of the proxy and the control plane, scope ca"},
    ca_trouble = {"LAT0307", FINDING_WARNING, "renew or mend the Secret cacerts"},
    input_trouble = {"LAT0308", FINDING_WARNING, "run 'lateen analyze', and read the control plane's log"},
    pods_refused = {"LAT0309", FINDING_ERROR, "lift what refuses them, such as a quota or a Pod Security level"},
    gateway_unexposed = {"LAT0312", FINDING_WARNING, GATEWAY_SERVICE_REMEDY};

static struct place place_of(const struct part *part)
{
    return place_in((struct object_ref){KIND_POD, part->namespace, part->name}, NULL);
}

static bool ends_within(const char *time, int64_t span_ms)
{
    int64_t end_ms;
    return time_parse(slice_of_text(time), &end_ms) && end_ms - clock_wall_ms() < span_ms;
}

static void judge_control(struct findings *findings, const struct part *part, const json_t *own)
{
    if (ends_within(JSON_TEXT(own, "caExpiry"), CA_NOTICE_MS))
        findings_add(findings, &ca_trouble, place_of(part), "the CA expires at %s", JSON_TEXT(own, "caExpiry"));
    if (ends_within(JSON_TEXT(own, "rootExpiry"), CA_NOTICE_MS))
        findings_add(findings, &ca_trouble, place_of(part), "the root expires at %s", JSON_TEXT(own, "rootExpiry"));
    if (json_is_true(JSON_AT(own, "caUpdateRefused")))
        findings_add(findings, &ca_trouble, place_of(part), "the stored CA is refused, and is not the one in use");
    if (*JSON_TEXT(own, "meshConfigError"))
        findings_add(findings, &input_trouble, place_of(part), "the mesh configuration is refused: %s",
                     JSON_TEXT(own, "meshConfigError"));
    if (json_integer_value(JSON_AT(own, "invalidObjects")) > 0)
        findings_add(findings, &input_trouble, place_of(part), "some objects are invalid, and not in force");
    if (json_integer_value(JSON_AT(own, "failingWatches")) > 0)
        findings_add(findings, &input_trouble, place_of(part), "it cannot follow the API server, so it may be stale");
}

static json_t *describe_part(const struct part *part, const char *own_version)
{
    return json_pack("{ss ss sb sb}", "name", part->name, "version", text_or(part->version, own_version), "ready",
                     !*part->trouble, "lateen", part->is_lateen);
}

static json_t *examine_control(const struct examination *self)
{
    AUTO_VECTOR struct part_list ours = parts_select_own_control(self->parts, NULL);
    AUTO_JSON json_t *answers = parts_gather(self->parts, &ours, "/debug/health", self->errors);
    json_t *entries = json_array();
    VECTOR_FOR_EACH (item, &self->parts->all) {
        const struct part *part = *item;
        if (part->role != PART_CONTROL)
            continue;
        const json_t *own = json_object_get(answers, part->name);
        judge_control(self->findings, part, own);
        json_t *entry = describe_part(part, JSON_TEXT(own, "version"));
        json_object_update_new(entry,
                               json_pack("{ss sb sO?}", "revision", part->revision, "leader",
                                         json_is_true(JSON_AT(own, "leader")), "caExpiry", JSON_AT(own, "caExpiry")));
        json_array_append_new(entries, entry);
    }
    return entries;
}

/* Gives the first expiry, or NULL. */
static const char *judge_certificates(struct findings *findings, const struct part *proxy, const json_t *certificates)
{
    const char *first = NULL;
    JSON_FOR_EACH (entry, certificates) {
        const char *state = JSON_TEXT(entry, "state");
        const char *expiry = JSON_TEXT(json_array_get(JSON_AT(entry, "certChain"), 0), "expirationTime");
        if (slice_starts_with(slice_of_text(state), "Unavailable"))
            findings_add(findings, &certificate_trouble, place_of(proxy), "%s is %s", JSON_TEXT(entry, "identity"),
                         state);
        else if (ends_within(expiry, CERTIFICATE_NOTICE_MS))
            findings_add(findings, &certificate_trouble, place_of(proxy), "the certificate of %s expires at %s",
                         JSON_TEXT(entry, "identity"), expiry);
        if (*expiry && (!first || strcmp(expiry, first) < 0))
            first = expiry;
    }
    return first;
}

static json_t *examine_proxy(const struct examination *self, const struct part *proxy, const json_t *dump)
{
    json_t *entry = describe_part(proxy, JSON_TEXT(dump, "version", "version"));
    json_object_update_missing_new(entry, sync_describe(self->sync, proxy));
    const char *sync = JSON_TEXT(entry, "sync");
    if (proxy->is_running && text_equal(sync, "Disconnected"))
        findings_add(self->findings, &out_of_sync, place_of(proxy),
                     "no control plane has a stream from it; it dials %s",
                     text_or(pod_variable(proxy->pod, "XDS_ADDRESS"), "the default address"));
    if (text_equal(sync, "Rejected"))
        findings_add(self->findings, &out_of_sync, place_of(proxy), "it has rejected a part of its configuration");
    const char *expiry = judge_certificates(self->findings, proxy, JSON_AT(dump, "certificates"));
    json_object_set_new(entry, "certificateExpiry", expiry ? json_string(expiry) : json_null());
    return entry;
}

static struct error *add_node(void *nodes, enum kind kind UNUSED, json_t *node)
{
    json_object_set_new(nodes, object_name(node),
                        json_pack("{ss sn sn si}", "name", object_name(node), "agent", "proxy", "captured", 0));
    return NULL;
}

static json_t *gather_certificates(const struct examination *self, enum part_role role)
{
    AUTO_VECTOR struct part_list proxies = parts_select(self->parts, role, NULL);
    return parts_gather(self->parts, &proxies, "/config_dump?only=certificates", self->errors);
}

static void judge_gateway_service(const struct examination *self)
{
    const struct site *site = self->parts->site;
    const struct store_query query = {KIND_SERVICE, site->system_namespace, .fields = "metadata.name=" GATEWAY_NAME};
    AUTO_JSON json_t *found = NULL;
    if (site->cluster)
        error_free(site_collect(site, &query, &found));
    const json_t *service = json_array_get(found, 0);
    const char *trouble = gateway_service_trouble(service);
    if (trouble)
        findings_add(self->findings, &gateway_unexposed, place_in(object_ref_of(KIND_SERVICE, service), NULL), "%s",
                     trouble);
}

static json_t *examine_gateways(const struct examination *self)
{
    AUTO_JSON json_t *dumps = gather_certificates(self, PART_GATEWAY);
    json_t *entries = json_array();
    VECTOR_FOR_EACH (part, &self->parts->all) {
        if ((*part)->role == PART_GATEWAY)
            json_array_append_new(entries, examine_proxy(self, *part, JSON_AT(dumps, (*part)->name)));
    }
    if (json_array_size(entries) > 0)
        judge_gateway_service(self);
    return entries;
}

static json_t *examine_nodes(const struct examination *self)
{
    AUTO_JSON json_t *dumps = gather_certificates(self, PART_PROXY);
    VECTOR_FOR_EACH (item, &self->parts->all) {
        const struct part *part = *item;
        json_t *node = part_serves_node(part) ? json_object_get(self->nodes, part->node) : NULL;
        const char *role = part_role_name(part->role);
        if (!node)
            continue;
        AUTO_JSON json_t *entry =
            part->role == PART_AGENT ? describe_part(part, "") : examine_proxy(self, part, JSON_AT(dumps, part->name));
        /* During a roll-out a node has two proxies. Both are judged, and the ready one is shown. */
        if (!json_is_true(JSON_AT(node, role, "ready")))
            json_object_set(node, role, entry);
    }
    const char *name;
    json_t *entries = json_array(), *node;
    json_object_foreach (self->nodes, name, node) {
        json_array_append(entries, node);
        bool has_agent = json_is_object(JSON_AT(node, "agent"));
        if (has_agent != json_is_object(JSON_AT(node, "proxy")))
            findings_add(self->findings, &part_missing, place_in((struct object_ref){KIND_NODE, NULL, name}, NULL),
                         "%s",
                         has_agent ? "it has an agent but no proxy, so no pod of the mesh can start there"
                                   : "it has a proxy but no agent, so its pods are not captured");
    }
    return entries;
}

static void judge_parts(const struct examination *self)
{
    const struct parts *parts = self->parts;
    if (parts->all.len == 0)
        findings_add(self->findings, &not_installed,
                     place_in((struct object_ref){KIND_NAMESPACE, NULL, parts->site->system_namespace}, NULL),
                     "no part of the mesh runs here");
    VECTOR_FOR_EACH (item, &parts->all) {
        const struct part *part = *item;
        if (*part->trouble)
            findings_add(self->findings, &not_ready, place_of(part), "%s", part->trouble);
        else if (JSON_AT(self->errors, part->name))
            findings_add(self->findings, &unreachable, place_of(part), "%s", JSON_TEXT(self->errors, part->name));
    }
}

/* A pod that was never created has no status to tell why. */
static void judge_workloads(const struct examination *self, enum kind kind)
{
    const struct site *site = self->parts->site;
    AUTO_JSON json_t *workloads = NULL;
    if (site->cluster)
        error_free(site_collect(site, &(struct store_query){kind, site->system_namespace, .labels = PART_OF_LATEEN},
                                &workloads));
    JSON_FOR_EACH (workload, workloads) {
        AUTO_FREE char *refusal = workload_refusal(site->cluster, workload);
        if (refusal)
            findings_add(self->findings, &pods_refused, place_in(object_ref_of(kind, workload), NULL), "%s", refusal);
    }
}

struct error *health_examine(const struct parts *parts, json_t **ret)
{
    AUTO_FINDINGS struct findings findings = {0};
    AUTO_JSON json_t *errors = json_object(), *nodes = json_object();
    TRY(site_list(parts->site, &(struct store_query){.kind = KIND_NODE}, add_node, nodes));
    AUTO_JSON json_t *sync = sync_gather(parts, errors);
    const struct examination self = {parts, &findings, sync, errors, nodes};
    AUTO_JSON json_t *health = json_pack("{sb ss ss}", "healthy", false, "version", LATEEN_VERSION, "namespace",
                                         parts->site->system_namespace);
    json_object_set_new(health, "control", examine_control(&self));
    judge_workloads(&self, KIND_DEPLOYMENT);
    judge_workloads(&self, KIND_DAEMON_SET);
    json_object_set_new(health, "nodes", examine_nodes(&self));
    json_object_set_new(health, "gateways", examine_gateways(&self));
    judge_parts(&self);
    TRY(health_examine_pods(&self, health));
    json_object_set_new(health, "findings", findings_to_json(&findings));
    json_object_set_new(health, "healthy", json_boolean(!findings_reach(findings.all, FINDING_WARNING)));
    *ret = TAKE_PTR(health);
    return NULL;
}
