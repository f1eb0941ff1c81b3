#include "agent/capture/probes.h"

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/kernel/capture.h"
#include "net/kernel/netns.h"
#include "net/kernel/nft.h"
#include "net/loop.h"

struct probes {
    struct event_base *loop;
    const struct rule_settings *settings;
    struct list entries;
    uint64_t revision, revision_in_job, revision_written;
    uint64_t revision_of_removal;
    uint64_t fingerprint; /* Zero if unknown. */
    bool started;
    enum probes_health health;
    struct nft_job *job;
    struct timer *timer;
    struct backoff backoff;
    void (*tried)(void *context);
    void *context;
};

static void schedule(struct probes *probes)
{
    if (probes->started && probes->revision > probes->revision_written && !probes->job &&
        !timer_is_running(probes->timer))
        timer_start(probes->timer, 0);
}

static void on_written(void *context, struct error *error)
{
    struct probes *probes = context;
    probes->job = NULL;
    if (log_failure(LOG_LEVEL_ERROR, "agent", error_wrap(error, "write the node's rules for probes"))) {
        probes->health = PROBES_FAILING;
        timer_start(probes->timer, backoff_next_ms(&probes->backoff));
    } else {
        probes->health = PROBES_WORKING;
        probes->revision_written = probes->revision_in_job;
        if (log_failure(LOG_LEVEL_DEBUG, "agent", capture_fingerprint_node(&probes->fingerprint)))
            probes->fingerprint = 0;
        backoff_reset(&probes->backoff);
        schedule(probes);
    }
    probes->tried(probes->context);
}

static bool is_as_written(const struct probes *probes)
{
    uint64_t present = 0;
    return !log_failure(LOG_LEVEL_DEBUG, "agent", capture_fingerprint_node(&present)) && present != 0 &&
           present == probes->fingerprint;
}

/* A starting pod waits for this, and rules that are replaced make nft wait for the kernel to release the old ones. */
static struct error *add_new_addresses(const struct probes *probes)
{
    LIST_FOR_EACH (struct probe_entry, entry, &probes->entries, link) {
        if (probes_have_written(probes, entry))
            continue;
        VECTOR_FOR_EACH (ip, &entry->ips) {
            if (probes->settings->ipv6 || ip_addr_family(ip) == AF_INET)
                TRY(capture_add_probed(ip));
        }
    }
    return NULL;
}

static void on_timer(void *context)
{
    struct probes *probes = context;
    probes->revision_in_job = probes->revision;
    if (probes->revision_of_removal <= probes->revision_written && is_as_written(probes) &&
        !log_failure(LOG_LEVEL_DEBUG, "agent", add_new_addresses(probes))) {
        on_written(probes, NULL);
        return;
    }
    struct error *error = capture_prepare_node(NETNS_CURRENT, probes->settings->ipv6);
    if (error) {
        on_written(probes, error);
        return;
    }
    AUTO_VECTOR struct ip_list all = {0};
    LIST_FOR_EACH (struct probe_entry, entry, &probes->entries, link) {
        VECTOR_FOR_EACH (ip, &entry->ips)
            VECTOR_PUSH(&all, *ip);
    }
    AUTO_BUFFER struct buffer script = {0};
    rules_write_node(&script, probes->settings, &all);
    probes->job = nft_start(probes->loop, NETNS_CURRENT, buffer_slice(&script), on_written, probes);
}

struct probes *probes_new(struct event_base *loop, const struct rule_settings *settings, void (*tried)(void *context),
                          void *context)
{
    struct probes *probes = NEW(struct probes);
    *probes = (struct probes){
        .loop = loop,
        .settings = settings,
        .revision = 1,
        .timer = timer_new(loop, on_timer, probes),
        .backoff = {.first_ms = 100, .longest_ms = SECONDS(10)},
        .tried = tried,
        .context = context,
    };
    list_init(&probes->entries);
    return probes;
}

void probes_free(struct probes *probes)
{
    if (!probes)
        return;
    nft_cancel(probes->job);
    timer_free(probes->timer);
    free(probes);
}

void probes_start(struct probes *probes)
{
    probes->started = true;
    schedule(probes);
}

void probes_stop(struct probes *probes)
{
    probes->started = false;
    nft_cancel(TAKE_PTR(probes->job));
    timer_stop(probes->timer);
}

enum probes_health probes_health(const struct probes *probes)
{
    return probes->health;
}

static struct slice bytes_of(const struct ip_list *ips)
{
    return ips ? slice_of(ips->items, ips->len * sizeof(*ips->items)) : (struct slice){0};
}

void probes_set(struct probes *probes, struct probe_entry *entry, const struct ip_list *ips)
{
    if (slice_equal(bytes_of(&entry->ips), bytes_of(ips)))
        return;
    entry->revision = ++probes->revision;
    if (entry->ips.len > 0) {
        list_remove(&entry->link);
        probes->revision_of_removal = entry->revision;
    }
    VECTOR_DONE(&entry->ips);
    if (ips && ips->len > 0) {
        VECTOR_FOR_EACH (ip, ips)
            VECTOR_PUSH(&entry->ips, *ip);
        list_append(&probes->entries, &entry->link);
    }
    schedule(probes);
}

bool probes_have_written(const struct probes *probes, const struct probe_entry *entry)
{
    return entry->revision <= probes->revision_written;
}

bool probes_audit(struct probes *probes)
{
    uint64_t present = 0;
    if (probes->revision > probes->revision_written ||
        log_failure(LOG_LEVEL_DEBUG, "agent", capture_fingerprint_node(&present)) ||
        (present != 0 && present == probes->fingerprint))
        return false;
    probes->revision++;
    schedule(probes);
    return present == 0 || probes->fingerprint != 0;
}
