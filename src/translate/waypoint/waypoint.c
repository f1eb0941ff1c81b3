#include "translate/waypoint/waypoint.h"

#include "kube/schema/formats.h"
#include "translate/places.h"
#include "translate/waypoint/gateway.h"

const struct waypoint_wish *waypoint_wish_read(struct arena *arena, const json_t *labels, const json_t *annotations)
{
    const char *manager = JSON_TEXT(labels, "gateway.istio.io/managed");
    struct waypoint_wish wish = {
        .name = keep_label(arena, labels, USE_WAYPOINT_LABEL),
        .namespace = keep_label(arena, labels, USE_WAYPOINT_LABEL "-namespace"),
        .ingress = keep_label(arena, labels, INGRESS_USE_WAYPOINT_LABEL),
        .gateway = keep_label(arena, labels, "gateway.networking.k8s.io/gateway-name"),
        .canary = keep_label(arena, labels, USE_WAYPOINT_LABEL "-canary"),
        .serves_waypoint = words_include("istio.io-mesh-controller istio.io-eastwest-controller", manager),
    };
    if (!wish.name && !wish.namespace && !wish.ingress && !wish.gateway && !wish.canary && !wish.serves_waypoint)
        return NULL;
    wish.canary_namespace = keep_label(arena, labels, USE_WAYPOINT_LABEL "-canary-namespace");
    wish.canary_weight = keep_label(arena, annotations, USE_WAYPOINT_LABEL "-canary-weight");
    return ARENA_COPY(arena, &wish, 1);
}

/* `user` is the namespace of what asks. */
static struct attachment attach(const struct translator *translator, const char *user, const char *namespace,
                                const char *name, const char *traffic)
{
    struct attachment attachment = {.gateway = {KIND_GATEWAY, text_or(namespace, user), name}};
    const struct gateway_record *gateway = cluster_consult(translator, attachment.gateway);
    if (!gateway_has_address(gateway)) {
        attachment.state = gateway ? ATTACHMENT_NO_ADDRESS : ATTACHMENT_NO_GATEWAY;
    } else if (!gateway_admits(translator, gateway, user)) {
        attachment.state = ATTACHMENT_DENIED;
    } else if (!gateway_carries(translator, gateway, traffic)) {
        attachment.state = ATTACHMENT_WRONG_TRAFFIC;
    } else {
        attachment.state = ATTACHMENT_MADE;
        attachment.address = gateway_address(translator, gateway);
    }
    return attachment;
}

static const struct waypoint_wish *or_no_wish(const struct waypoint_wish *wish)
{
    static const struct waypoint_wish none = {0};
    return wish ? wish : &none;
}

/* By the value of a label, which is NULL if it is absent. */
static bool names_waypoint(const char *name)
{
    return name && !text_equal(name, "none");
}

/* A namespace's label covers both services and workloads, and is meant only for those that its waypoint carries. */
static bool is_meant(const struct translator *translator, const struct binding *binding, const char *traffic)
{
    const struct gateway_record *gateway = cluster_find(translator, binding->primary.gateway);
    return !binding->inherited || !gateway || gateway_carries(translator, gateway, traffic);
}

static struct binding bind_primary(const struct translator *translator, const struct scope *scope,
                                   const struct waypoint_wish *own, const char *traffic)
{
    const struct waypoint_wish *wish = own->name ? own : or_no_wish(namespace_waypoint(translator, scope->name));
    struct binding binding = {.inherited = !own->name};
    if (!names_waypoint(wish->name))
        return binding;
    binding.primary = attach(translator, scope->name, wish->namespace, wish->name, traffic);
    binding.refuses = translator->settings.config->strict_policy && binding.primary.state != ATTACHMENT_MADE &&
                      !own->gateway && is_meant(translator, &binding, traffic);
    return binding;
}

static void bind_canary(const struct translator *translator, const struct scope *scope,
                        const struct waypoint_wish *wish, struct binding *binding)
{
    if (!names_waypoint(wish->canary))
        return;
    struct attachment *canary = &binding->canary;
    *canary = attach(translator, scope->name, wish->canary_namespace, wish->canary, "service");
    uint64_t weight = 0;
    bool has_bad_weight =
        wish->canary_weight && !slice_parse_uint(slice_of_text(wish->canary_weight), WAYPOINT_WHOLE_WEIGHT, &weight);
    bool is_primary = cluster_find(translator, canary->gateway) == cluster_find(translator, binding->primary.gateway);
    if (has_bad_weight || is_primary)
        canary->state = ATTACHMENT_BAD_CANARY;
    binding->canary_weight = (uint32_t)weight;
}

static bool keep_within(struct attachment *attachment, const struct scope *scope)
{
    if (attachment->state != ATTACHMENT_MADE || text_equal(attachment->gateway.namespace, scope->name))
        return true;
    attachment->state = ATTACHMENT_LEAVES_NAMESPACE;
    return false;
}

struct binding waypoint_bind_service(const struct translator *translator, const struct scope *scope,
                                     const struct waypoint_wish *wish, bool namespace_only)
{
    const struct waypoint_wish *own = or_no_wish(wish), *lent = or_no_wish(namespace_waypoint(translator, scope->name));
    if (own->serves_waypoint)
        return (struct binding){0};
    struct binding binding = bind_primary(translator, scope, own, "service");
    if (namespace_only && !keep_within(&binding.primary, scope))
        binding.refuses = translator->settings.config->strict_policy;
    if (binding.primary.state != ATTACHMENT_MADE)
        return binding;
    text_parse_bool(text_or(own->ingress ? own->ingress : lent->ingress, "false"), &binding.ingress);
    bind_canary(translator, scope, own->name || own->canary ? own : lent, &binding);
    if (namespace_only)
        keep_within(&binding.canary, scope);
    return binding;
}

struct binding waypoint_bind_namespace(const struct translator *translator, const char *name)
{
    const struct waypoint_wish *wish = or_no_wish(namespace_waypoint(translator, name));
    if (!names_waypoint(wish->name))
        return (struct binding){0};
    struct attachment primary = attach(translator, name, wish->namespace, wish->name, "workload");
    if (primary.state == ATTACHMENT_MADE || primary.state == ATTACHMENT_WRONG_TRAFFIC)
        return (struct binding){0};
    return (struct binding){primary, .inherited = true, .refuses = translator->settings.config->strict_policy};
}

struct binding waypoint_bind_workload(const struct translator *translator, const struct scope *scope,
                                      const struct waypoint_wish *wish)
{
    const struct waypoint_wish *own = or_no_wish(wish);
    struct object_ref part_of = {KIND_GATEWAY, scope->name, own->gateway};
    if (own->gateway && waypoint_is_ready(translator, part_of))
        return (struct binding){.tunnel = gateway_tunnel(translator, cluster_find(translator, part_of))};
    struct binding binding = bind_primary(translator, scope, own, "workload");
    if (binding.inherited && binding.primary.state == ATTACHMENT_WRONG_TRAFFIC)
        binding.primary.state = ATTACHMENT_NONE;
    return binding;
}
