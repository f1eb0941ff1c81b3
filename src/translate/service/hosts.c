#include "translate/service/hosts.h"

#include "translate/places.h"

static bool precedes_in_namespace(const struct group_member *a, const struct group_member *b)
{
    return service_is_older(CONTAINER_OF(a, struct service_host, in_namespace)->service,
                            CONTAINER_OF(b, struct service_host, in_namespace)->service);
}

static bool precedes_everywhere(const struct group_member *a, const struct group_member *b)
{
    return service_is_older(CONTAINER_OF(a, struct service_host, everywhere)->service,
                            CONTAINER_OF(b, struct service_host, everywhere)->service);
}

static bool is_of_entry(const struct service_host *host)
{
    return host->service->base.kind == KIND_SERVICE_ENTRY;
}

/* A group's name is also the topic of those who have looked at it. */
static void notify_rivals(struct translator *translator, const struct service_host *host)
{
    ledger_notify(translator->ledger, host_key(host));
    ledger_notify(translator->ledger, host->name);
}

/* An address, as text, names both its group and the topic. */
static void claim_cluster_ips(struct translator *translator, struct service_host *host)
{
    for (uint32_t i = 0; i < host->address_count; i++) {
        struct address_text name = ip_addr_to_text(&host->addresses[i].addr);
        host->cluster_ips[i] = (struct cluster_ip){.service = host->service};
        groups_join(&translator->cluster_ips, &host->cluster_ips[i].member, name.text);
        ledger_notify(translator->ledger, name.text);
    }
}

static void withdraw_cluster_ips(struct translator *translator, struct service_host *host)
{
    for (uint32_t i = 0; i < host->address_count; i++) {
        groups_leave(&translator->cluster_ips, &host->cluster_ips[i].member);
        ledger_notify(translator->ledger, ip_addr_to_text(&host->addresses[i].addr).text);
    }
}

const struct service_record *cluster_ip_owner(const struct translator *translator, const struct ip_addr *ip)
{
    struct address_text name = ip_addr_to_text(ip);
    ledger_depend(translator->ledger, name.text);
    const struct service_record *owner = NULL;
    GROUP_FOR_EACH (struct cluster_ip, claim, &translator->cluster_ips, name.text, member) {
        if (!owner || service_is_older(claim->service, owner))
            owner = claim->service;
    }
    return owner;
}

bool host_is_claimed_by_entry(const struct translator *translator, const char *hostname)
{
    ledger_depend(translator->ledger, hostname);
    return groups_first(&translator->hosts, hostname) != NULL;
}

const struct service_record *host_address_owner(const struct translator *translator, const struct service_host *host)
{
    for (uint32_t i = 0; i < host->address_count; i++) {
        const struct ip_range *range = &host->addresses[i];
        if (range->prefix_len != range->addr.len * 8)
            continue;
        const struct service_record *owner = cluster_ip_owner(translator, &range->addr);
        if (owner)
            return owner;
    }
    return NULL;
}

void host_claim(struct translator *translator, struct service_host *host)
{
    AUTO_FREE char *key = xasprintf("%s/%s", host->service->base.scope->name, host->name);
    host->resource = ledger_share(translator->ledger, TRANSLATED_SERVICE, key, service_resource_encode);
    if (!is_of_entry(host)) {
        claim_cluster_ips(translator, host);
        return;
    }
    groups_join_in_order(&translator->hosts, &host->in_namespace, key, precedes_in_namespace);
    groups_join_in_order(&translator->hosts, &host->everywhere, host->name, precedes_everywhere);
    notify_rivals(translator, host);
}

void host_withdraw(struct translator *translator, struct service_host *host)
{
    if (is_of_entry(host))
        notify_rivals(translator, host);
    else
        withdraw_cluster_ips(translator, host);
    groups_leave(&translator->hosts, &host->in_namespace);
    groups_leave(&translator->hosts, &host->everywhere);
    resource_unshare(host->resource);
}

/* A Service is found by the form of its host name, so that it takes no room in the groups. */
static const struct service_record *kubernetes_service(const struct translator *translator, const char *hostname)
{
    struct slice rest = slice_of_text(hostname), name, namespace;
    if (!slice_take_until(&rest, '.', &name) || !slice_take_until(&rest, '.', &namespace) ||
        !slice_take_prefix(&rest, "svc.") || !slice_is(rest, translator->settings.cluster_domain))
        return NULL;
    AUTO_FREE char *name_text = slice_dup(name), *namespace_text = slice_dup(namespace);
    const struct service_record *service =
        cluster_consult(translator, (struct object_ref){KIND_SERVICE, namespace_text, name_text});
    return service && service->host_count > 0 ? service : NULL;
}

enum visibility service_visibility(const struct translator *translator, const struct service_record *service)
{
    if (service->base.kind == KIND_SERVICE || !translator->settings.config->entry_visibility)
        return VISIBLE_EVERYWHERE;
    const char *namespace = service->base.scope->name;
    cluster_consult(translator, (struct object_ref){KIND_NAMESPACE, NULL, namespace});
    return mesh_config_visibility(translator->settings.config, namespace_labels(translator, namespace));
}

const struct service_host *host_winner(const struct translator *translator, const char *key)
{
    const struct service_record *service = kubernetes_service(translator, strchr(key, '/') + 1);
    if (service && text_equal(host_key(service->hosts), key))
        return service->hosts;
    ledger_depend(translator->ledger, key);
    const struct group_member *first = groups_first(&translator->hosts, key);
    const struct service_host *host = first ? CONTAINER_OF(first, struct service_host, in_namespace) : NULL;
    return host && service_visibility(translator, host->service) != VISIBLE_NOWHERE ? host : NULL;
}

bool host_is_won(const struct translator *translator, const struct service_host *host)
{
    return !is_of_entry(host) || host_winner(translator, host_key(host)) == host;
}

bool host_is_canonical(const struct translator *translator, const struct service_host *host)
{
    if (!is_of_entry(host))
        return true;
    /* A proxy cannot tell a Service from an entry that imitates one, so this is what keeps an address the Service's. */
    if (kubernetes_service(translator, host->name) || host_address_owner(translator, host) ||
        service_visibility(translator, host->service) != VISIBLE_EVERYWHERE)
        return false;
    ledger_depend(translator->ledger, host->name);
    GROUP_FOR_EACH (struct service_host, oldest, &translator->hosts, host->name, everywhere) {
        if (service_visibility(translator, oldest->service) == VISIBLE_EVERYWHERE)
            return oldest == host;
    }
    return false;
}
