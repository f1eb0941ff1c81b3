#include "translate/waypoint/outcome.h"

#include "mesh/codec.h"
#include "mesh/ports.h"
#include "translate/status.h"

#define DENIAL_NAME "lateen_missing_waypoint"
#define DENIAL_PORT_INFIX "_port_"

static const struct {
    const char *reason; /* Istio's. */
    const char *text;
} states[] = {
    [ATTACHMENT_MADE] = {"WaypointAccepted", "is in use"},
    [ATTACHMENT_NO_GATEWAY] = {"WaypointIsNotReady", "does not exist"},
    [ATTACHMENT_NO_ADDRESS] = {"WaypointIsNotReady", "has no address in its status"},
    [ATTACHMENT_DENIED] = {"AttachmentDenied", "does not admit this namespace in its allowedRoutes"},
    [ATTACHMENT_WRONG_TRAFFIC] = {"UnsupportedTrafficType", "is for other traffic, by its istio.io/waypoint-for"},
    [ATTACHMENT_LEAVES_NAMESPACE] = {"CrossNamespaceWaypointForbidden", "is outside the namespace that sees the entry"},
    [ATTACHMENT_BAD_CANARY] = {NULL, "must differ from the first, and have a weight from 0 to 100"},
};

const struct gateway *binding_address(const struct binding *binding, const struct scope *scope, struct arena *arena)
{
    if (binding->primary.state == ATTACHMENT_MADE)
        return ARENA_COPY(arena, &binding->primary.address, 1);
    if (!binding->refuses)
        return NULL;
    const struct object_ref *gateway = &binding->primary.gateway;
    const char *hostname =
        arena_printf(arena, "%.63s.%.63s" MESH_MISSING_WAYPOINT_DOMAIN, gateway->name, gateway->namespace);
    return ARENA_COPY(arena, &((struct gateway){scope->name, hostname, .hbone_port = MESH_PORT_HBONE}), 1);
}

bool translator_is_waypoint_denial(const char *policy)
{
    return strstr(policy, "/" DENIAL_NAME) != NULL;
}

/* The name says all there is to say. */
static bool encode_denial(const struct translator *translator, const void *key, struct buffer *out)
{
    const char *name = strchr(key, '/') + 1;
    struct slice suffix = slice_of_text(name);
    uint16_t port = 0;
    bool has_port = slice_take_prefix(&suffix, DENIAL_NAME DENIAL_PORT_INFIX) && port_parse(suffix, &port);
    struct policy_value value = {VALUE_PORT, .port = port};
    struct policy_match match = {.any_of[ATTRIBUTE_DESTINATION_PORT] = {&value, 1}};
    struct policy_rule rule = {&(struct policy_clause){&match, 1}, has_port};
    policy_encode(&(struct policy){name, translator->settings.root_namespace, POLICY_SELECTOR, POLICY_DENY,
                                   .rules = &rule, .rule_count = 1},
                  out);
    return true;
}

const char *binding_require_denial(const struct translator *translator, uint16_t port)
{
    const char *root = translator->settings.root_namespace;
    AUTO_FREE char *key =
        port ? xasprintf("%s/" DENIAL_NAME DENIAL_PORT_INFIX "%u", root, port) : xasprintf("%s/" DENIAL_NAME, root);
    return ledger_require_policy(translator->ledger, key, encode_denial);
}

static bool has_failed(const struct attachment *attachment)
{
    return attachment->state != ATTACHMENT_NONE && attachment->state != ATTACHMENT_MADE;
}

static char *describe(const struct binding *binding)
{
    const struct attachment *primary = &binding->primary, *canary = &binding->canary;
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "waypoint %s/%s %s", primary->gateway.namespace, primary->gateway.name,
                  states[primary->state].text);
    if (binding->refuses)
        buffer_add_text(&text, ", so strictPolicy refuses the traffic");
    else if (has_failed(primary))
        buffer_add_text(&text, ", so traffic bypasses it and its policies");
    if (has_failed(canary))
        buffer_printf(&text, ", but the canary %s/%s %s", canary->gateway.namespace, canary->gateway.name,
                      states[canary->state].text);
    return buffer_take_text(&text);
}

void binding_notices(const struct binding *binding, struct object_ref object, notice_fn *visit, void *context)
{
    if (!has_failed(&binding->primary) && !has_failed(&binding->canary))
        return;
    if (binding->inherited)
        object = (struct object_ref){KIND_NAMESPACE, "", object.namespace};
    AUTO_FREE char *text = describe(binding);
    visit(context, &(struct notice){object, NOTICE_WAYPOINT, "metadata.labels." USE_WAYPOINT_LABEL, text});
}

void waypoint_wish_notices(const struct waypoint_wish *wish, struct object_ref object, notice_fn *visit, void *context)
{
    if (!wish)
        return;
    if (wish->namespace && !wish->name)
        visit(context, &(struct notice){object, NOTICE_IGNORED, "metadata.labels." USE_WAYPOINT_LABEL "-namespace",
                                        "has no effect without " USE_WAYPOINT_LABEL " on the same object"});
    if (wish->ingress && !text_parse_bool(wish->ingress, &(bool){false}))
        visit(context, &(struct notice){object, NOTICE_IGNORED, "metadata.labels." INGRESS_USE_WAYPOINT_LABEL,
                                        "is not true or false, and so counts as false"});
    if (wish->canary && (object.kind == KIND_POD || object.kind == KIND_WORKLOAD_ENTRY))
        visit(context, &(struct notice){object, NOTICE_IGNORED, "metadata.labels." USE_WAYPOINT_LABEL "-canary",
                                        "has no effect on a workload; only services have canaries"});
}

void binding_add_condition(const struct binding *binding, json_t *conditions)
{
    if (binding->primary.state == ATTACHMENT_NONE)
        return;
    AUTO_FREE char *text = describe(binding);
    conditions_add(conditions, CONDITION_WAYPOINT_BOUND, binding->primary.state == ATTACHMENT_MADE,
                   states[binding->primary.state].reason, text);
}
