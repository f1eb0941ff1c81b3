#include "net/kernel/xtables.h"

#include "base/fd.h"
#include "base/file.h"
#include "net/kernel/netns.h"

#include <net/if.h>
#include <netinet/in.h>

#include <linux/netfilter_ipv4/ip_tables.h>
#include <linux/netfilter_ipv6/ip6_tables.h>

#define MAX_TABLE_SIZE (16 * MIB)

/* Only the rules themselves differ between the families. */
_Static_assert(sizeof(struct ipt_getinfo) == sizeof(struct ip6t_getinfo) &&
                   sizeof(struct ipt_get_entries) == sizeof(struct ip6t_get_entries) &&
                   sizeof(struct ipt_replace) == sizeof(struct ip6t_replace) && IPT_BASE_CTL == IP6T_BASE_CTL,
               "the IPv4 requests serve for IPv6");

struct rule {
    size_t offset, size;
    struct xt_entry_target *target;
    bool doomed;
};

struct table {
    int fd, level;
    struct ipt_getinfo info;
    struct ipt_get_entries *content;
    VECTOR(struct rule) rules; /* Empty if the table does not exist. */
};

static void table_done(struct table *table)
{
    close_fd(&table->fd);
    free(table->content);
    VECTOR_DONE(&table->rules);
}

static struct error *table_exists(int netns_fd, struct xtables_chain chain, bool *ret)
{
    AUTO_FREE char *path = xasprintf("/proc/thread-self/net/ip%s_tables_names", chain.family == AF_INET6 ? "6" : "");
    AUTO_BUFFER struct buffer text = {0};
    AUTO_TEXT_LIST struct text_list names = {0};
    TRY(netns_enter(netns_fd));
    AUTO_ERROR struct error *error = file_read(path, 4 * KIB, &text);
    netns_leave();
    text_list_add_fields(&names, buffer_slice(&text), '\n');
    *ret = text_list_contains(&names, chain.table);
    return error && error->code != ENOENT ? TAKE_PTR(error) : NULL;
}

/* The kernel checked every offset when it took the table. */
static void index_rules(struct table *table, int family)
{
    uint8_t *start = (uint8_t *)table->content->entrytable;
    for (size_t offset = 0; offset < table->info.size;) {
        const struct ipt_entry *v4 = (void *)(start + offset);
        const struct ip6t_entry *v6 = (void *)(start + offset);
        size_t size = family == AF_INET6 ? v6->next_offset : v4->next_offset;
        size_t target_offset = family == AF_INET6 ? v6->target_offset : v4->target_offset;
        VECTOR_PUSH(&table->rules, (struct rule){offset, size, (void *)(start + offset + target_offset), false});
        offset += size;
    }
}

static struct error *table_read(struct table *table, int netns_fd, struct xtables_chain chain)
{
    bool exists = false;
    TRY(table_exists(netns_fd, chain, &exists));
    if (!exists || !slice_copy_text(slice_of_text(chain.table), table->info.name, sizeof(table->info.name)))
        return NULL;
    table->level = chain.family == AF_INET6 ? IPPROTO_IPV6 : IPPROTO_IP;
    table->fd = netns_socket(netns_fd, chain.family, SOCK_DGRAM, 0);
    socklen_t len = sizeof(table->info);
    if (table->fd < 0 || getsockopt(table->fd, table->level, IPT_SO_GET_INFO, &table->info, &len) < 0)
        return error_from_errno(errno, "examine iptables' %s table", chain.table);
    if (table->info.size > MAX_TABLE_SIZE)
        return error_new(EFBIG, "iptables' %s table exceeds the limit of %zu bytes", chain.table, MAX_TABLE_SIZE);
    len = sizeof(*table->content) + table->info.size;
    table->content = xcalloc(1, len);
    memcpy(table->content->name, table->info.name, sizeof(table->info.name));
    table->content->size = table->info.size;
    if (getsockopt(table->fd, table->level, IPT_SO_GET_ENTRIES, table->content, &len) < 0)
        return error_from_errno(errno, "read iptables' %s table", chain.table);
    index_rules(table, chain.family);
    return NULL;
}

/* A user's chain begins with a rule that holds its name, and another such rule ends the table. */
static const char *chain_begun_by(const struct rule *rule)
{
    bool begins = text_equal(rule->target->u.user.name, XT_ERROR_TARGET);
    return begins ? ((const struct xt_error_target *)rule->target)->errorname : NULL;
}

/* The offset at which the rule goes on, or NULL if it gives a verdict or has a target of another kind. */
static int *jump_of(const struct rule *rule)
{
    if (!text_equal(rule->target->u.user.name, XT_STANDARD_TARGET))
        return NULL;
    int *verdict = &((struct xt_standard_target *)rule->target)->verdict;
    return *verdict >= 0 ? verdict : NULL;
}

/* Returns whether the chain is there. */
static bool doom_chain(struct table *table, const char *name)
{
    size_t first = SIZE_MAX;
    bool inside = false;
    VECTOR_FOR_EACH (rule, &table->rules) {
        const char *begun = chain_begun_by(rule);
        inside = begun ? text_equal(begun, name) : inside;
        if (begun && inside)
            first = rule->offset + rule->size;
        rule->doomed = inside;
    }
    VECTOR_FOR_EACH (rule, &table->rules) {
        const int *jump = jump_of(rule);
        rule->doomed = rule->doomed || (jump && (size_t)*jump == first);
    }
    return first != SIZE_MAX;
}

/* Takes only the doomed rules, which are few. */
static unsigned moved(const struct rule *doomed, size_t count, size_t offset)
{
    size_t removed = 0;
    for (size_t i = 0; i < count && doomed[i].offset < offset; i++)
        removed += doomed[i].size;
    return (unsigned)(offset - removed);
}

static struct error *table_write_survivors(struct table *table)
{
    AUTO_VECTOR VECTOR(struct rule) doomed = {0};
    VECTOR_FOR_EACH (rule, &table->rules) {
        if (rule->doomed)
            VECTOR_PUSH(&doomed, *rule);
    }
    AUTO_FREE struct xt_counters *old_counters = xcalloc(table->info.num_entries, sizeof(*old_counters));
    AUTO_FREE struct ipt_replace *request = xcalloc(1, sizeof(*request) + table->info.size);
    memcpy(request->name, table->info.name, sizeof(request->name));
    request->valid_hooks = table->info.valid_hooks;
    request->num_counters = table->info.num_entries;
    request->counters = old_counters;
    for (size_t hook = 0; hook < NF_INET_NUMHOOKS; hook++) {
        request->hook_entry[hook] = moved(doomed.items, doomed.len, table->info.hook_entry[hook]);
        request->underflow[hook] = moved(doomed.items, doomed.len, table->info.underflow[hook]);
    }
    VECTOR_FOR_EACH (rule, &table->rules) {
        if (rule->doomed)
            continue;
        int *jump = jump_of(rule);
        if (jump)
            *jump = (int)moved(doomed.items, doomed.len, (size_t)*jump);
        memcpy((uint8_t *)request->entries + request->size, (uint8_t *)table->content->entrytable + rule->offset,
               rule->size);
        request->size += rule->size;
        request->num_entries++;
    }
    if (setsockopt(table->fd, table->level, IPT_SO_SET_REPLACE, request, sizeof(*request) + request->size) < 0)
        return error_from_errno(errno, "replace iptables' %s table", table->info.name);
    return NULL;
}

struct error *xtables_has_chain(int netns_fd, struct xtables_chain chain, bool *ret)
{
    __attribute__((cleanup(table_done))) struct table table = {.fd = -1};
    TRY(table_read(&table, netns_fd, chain));
    *ret = doom_chain(&table, chain.name);
    return NULL;
}

struct error *xtables_delete_chain(int netns_fd, struct xtables_chain chain)
{
    __attribute__((cleanup(table_done))) struct table table = {.fd = -1};
    TRY(table_read(&table, netns_fd, chain));
    return doom_chain(&table, chain.name) ? table_write_survivors(&table) : NULL;
}
