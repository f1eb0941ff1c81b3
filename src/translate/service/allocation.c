#include "translate/service/allocation.h"

#include "translate/service/entry.h"

enum { MAX_HOST_BITS = 24 }; /* Of a larger range, only the start is used. */

struct address_claim {
    struct group_member member;
    const struct service_record *service;
    const struct service_host *host; /* NULL if the user chose the address. */
    struct ip_addr ip;
};

bool allocation_is_for(const struct allocation *allocation, const struct service_host *host)
{
    return allocation->is_wanted && (host->name[0] != '*' || allocation->covers_wildcards);
}

static void read_chosen(struct service_record *service, struct allocation *allocation)
{
    const struct service_host *any = service->hosts;
    allocation->claims = ARENA_NEW(&service->base.arena, struct address_claim, any->address_count);
    for (const struct ip_range *range = any->addresses; range < any->addresses + any->address_count; range++) {
        if (range->prefix_len == range->addr.len * 8)
            allocation->claims[allocation->claim_count++] =
                (struct address_claim){.service = service, .ip = range->addr};
    }
}

/* The first of each family. */
static void read_stored(struct service_record *service, struct service_host *host, json_t *stored,
                        struct allocation *allocation)
{
    struct ip_range *ranges = ARENA_NEW(&service->base.arena, struct ip_range, FAMILY_COUNT);
    host->addresses = ranges;
    JSON_FOR_EACH (item, stored) {
        struct ip_addr ip;
        if (host->address_count == FAMILY_COUNT || !text_equal(JSON_TEXT(item, "host"), host->written) ||
            !ip_addr_parse(slice_of_text(JSON_TEXT(item, "value")), &ip) || ip.len == ranges[0].addr.len)
            continue;
        ranges[host->address_count++] = (struct ip_range){ip, ip.len * 8};
        allocation->claims[allocation->claim_count++] = (struct address_claim){.service = service, host, ip};
    }
}

void allocation_read(const struct translator *translator, struct service_record *service, const json_t *object,
                     struct allocation *ret)
{
    json_t *stored = JSON_AT(object, "status", "addresses");
    const char *opt_out = object_label(object, "networking.istio.io/enable-autoallocate-ip");
    *ret = (struct allocation){
        .is_wanted = !translator->settings.omit_allocation && service->hosts->address_count == 0 &&
                     service->balancing.mode != BALANCING_PASSTHROUGH &&
                     !slice_is_ignoring_case(slice_of_text(opt_out), "false"),
        .covers_wildcards = text_equal(JSON_TEXT(object, "spec", "resolution"), "DYNAMIC_DNS"),
        .stored_count = (uint32_t)json_array_size(stored),
    };
    if (!ret->is_wanted) {
        read_chosen(service, ret);
        return;
    }
    ret->claims = ARENA_NEW(&service->base.arena, struct address_claim, (size_t)service->host_count * FAMILY_COUNT);
    for (struct service_host *host = service->hosts; host < service->hosts + service->host_count; host++) {
        if (!allocation_is_for(ret, host))
            continue;
        read_stored(service, host, stored, ret);
        ret->is_awaited |= host->address_count == 0;
    }
}

static bool has_better_right(const struct group_member *left, const struct group_member *right)
{
    const struct address_claim *a = CONTAINER_OF(left, struct address_claim, member);
    const struct address_claim *b = CONTAINER_OF(right, struct address_claim, member);
    return b->host && (!a->host || service_is_older(a->service, b->service));
}

/* An address, as text, names both the group of its claims and the topic of those who have looked at it. */
void allocation_claim(struct translator *translator, struct allocation *allocation)
{
    translator->unallocated_count += allocation->is_awaited;
    for (uint32_t i = 0; i < allocation->claim_count; i++) {
        struct address_text name = ip_addr_to_text(&allocation->claims[i].ip);
        groups_join_in_order(&translator->addresses, &allocation->claims[i].member, name.text, has_better_right);
        ledger_notify(translator->ledger, name.text);
    }
}

void allocation_withdraw(struct translator *translator, struct allocation *allocation)
{
    translator->unallocated_count -= allocation->is_awaited;
    for (uint32_t i = 0; i < allocation->claim_count; i++)
        groups_leave(&translator->addresses, &allocation->claims[i].member);
}

bool translator_awaits_addresses(const struct translator *translator)
{
    return translator->unallocated_count > 0;
}

/* Counts on from the last one given out, which the store may not have told of yet. `tries` lasts for one entry, which
 * goes round the range at most once. */
static bool find_free(struct translator *translator, size_t family, uint32_t *tries, struct ip_addr *ret)
{
    struct ip_range range = ip_range_masked(&translator->settings.allocation_ranges[family]);
    uint32_t size = 1U << min_size((size_t)range.addr.len * 8 - range.prefix_len, MAX_HOST_BITS);
    uint32_t *last = &translator->last_allocated[family];
    while (++*tries < size) {
        *last = *last % (size - 1) + 1;
        *ret = range.addr;
        for (size_t i = 0; i < sizeof(*last); i++)
            ret->bytes[ret->len - 1 - i] |= (uint8_t)(*last >> (8 * i));
        if (!groups_first(&translator->addresses, ip_addr_to_text(ret).text))
            return true;
    }
    return false;
}

static bool find_held(const struct translator *translator, const struct service_host *host, size_t family,
                      struct ip_addr *ret)
{
    for (uint32_t i = 0; i < host->address_count; i++) {
        *ret = host->addresses[i].addr;
        if (ret->len != translator->settings.allocation_ranges[family].addr.len)
            continue;
        struct address_text name = ip_addr_to_text(ret);
        ledger_depend(translator->ledger, name.text);
        return CONTAINER_OF(groups_first(&translator->addresses, name.text), struct address_claim, member)->host ==
               host;
    }
    return false;
}

json_t *allocation_plan(struct translator *translator, const struct service_entry *entry, struct text_list *warnings)
{
    if (translator->settings.omit_allocation)
        return NULL;
    const struct service_record *service = &entry->service;
    AUTO_JSON json_t *wanted = json_array();
    uint32_t tries[FAMILY_COUNT] = {0};
    bool is_full = false, has_new = false;
    for (const struct service_host *host = service->hosts; host < service->hosts + service->host_count; host++) {
        for (size_t family = 0; family < FAMILY_COUNT && allocation_is_for(&entry->allocation, host); family++) {
            struct ip_addr ip;
            bool is_held = find_held(translator, host, family, &ip);
            if (!is_held && !find_free(translator, family, &tries[family], &ip)) {
                is_full = true;
                continue;
            }
            has_new |= !is_held;
            json_array_append_new(wanted,
                                  json_pack("{ss ss}", "host", host->written, "value", ip_addr_to_text(&ip).text));
        }
    }
    if (is_full)
        text_list_add(warnings, SLICE_LITERAL("no address is left in the range for ServiceEntries"));
    return has_new || json_array_size(wanted) != entry->allocation.stored_count ? TAKE_PTR(wanted) : NULL;
}
