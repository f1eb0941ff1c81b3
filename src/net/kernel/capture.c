#include "net/kernel/capture.h"

#include "net/kernel/netns.h"
#include "net/kernel/nftables.h"
#include "net/kernel/xtables.h"

#include <netinet/in.h>

#include <linux/netfilter.h>

static const struct nft_table pod_table = {NFPROTO_INET, POD_TABLE_NAME}, node_table = {NFPROTO_INET, NODE_TABLE_NAME};
static const char *const probed_sets[] = {"pods_v4", "pods_v6", NULL};

/* Every ambient pod has the last chain in the last table, and no sidecar does. It goes last, so that a removal which
 * was cut short is taken up again. */
static const char *const istio_chains[] = {"ISTIO_OUTPUT", "ISTIO_PRERT"};
static const char *const istio_tables[] = {"nat", "raw", "mangle"};
static const char *const istio_native_tables[] = {"istio-ambient-nat", "istio-ambient-raw", "istio-ambient-mangle"};
#define LAST(array) ((array)[ARRAY_LEN(array) - 1])

static struct error *find_istio(int netns_fd, struct nftables *nftables, bool *ret)
{
    TRY(nftables_has_chain(nftables, (struct nft_table){NFPROTO_INET, LAST(istio_native_tables)}, "prerouting", ret));
    if (!*ret)
        TRY(nftables_has_chain(nftables, (struct nft_table){NFPROTO_IPV4, LAST(istio_tables)}, LAST(istio_chains),
                               ret));
    const struct xtables_chain legacy = {AF_INET, LAST(istio_tables), LAST(istio_chains)};
    return *ret ? NULL : xtables_has_chain(netns_fd, legacy, ret);
}

struct error *capture_survey(int netns_fd, struct capture_survey *ret)
{
    AUTO_NFTABLES struct nftables *nftables = NULL;
    TRY(nftables_open(netns_fd, &nftables));
    TRY(nftables_has_chain(nftables, pod_table, "outbound", &ret->lateen));
    TRY(nftables_has_chain(nftables, pod_table, INHERITED_CHAIN, &ret->inherited));
    return find_istio(netns_fd, nftables, &ret->istio);
}

struct error *capture_fingerprint_pod(int netns_fd, uint64_t *ret)
{
    AUTO_NFTABLES struct nftables *nftables = NULL;
    TRY(nftables_open(netns_fd, &nftables));
    return nftables_fingerprint(nftables, pod_table, (const char *const[]){NULL}, ret);
}

struct error *capture_fingerprint_node(uint64_t *ret)
{
    AUTO_NFTABLES struct nftables *nftables = NULL;
    TRY(nftables_open(NETNS_CURRENT, &nftables));
    return nftables_fingerprint(nftables, node_table, probed_sets, ret);
}

struct error *capture_prepare_node(int netns_fd, bool ipv6)
{
    AUTO_NFTABLES struct nftables *nftables = NULL;
    TRY(nftables_open(netns_fd, &nftables));
    for (const char *const *set = probed_sets; *set; set++) {
        bool is_from_nft = false;
        TRY(nftables_set_has_user_data(nftables, node_table, *set, &is_from_nft));
        if (is_from_nft)
            TRY(nftables_delete_table(nftables, node_table));
    }
    TRY(nftables_add_address_set(nftables, node_table, probed_sets[0], AF_INET));
    return ipv6 ? nftables_add_address_set(nftables, node_table, probed_sets[1], AF_INET6) : NULL;
}

struct error *capture_add_probed(const struct ip_addr *ip)
{
    AUTO_NFTABLES struct nftables *nftables = NULL;
    TRY(nftables_open(NETNS_CURRENT, &nftables));
    return nftables_add_member(nftables, node_table, probed_sets[ip_addr_family(ip) == AF_INET6], ip_addr_slice(ip));
}

struct error *capture_stop(int netns_fd)
{
    /* A guard would refuse what is no longer redirected, so the guards go first. */
    static const char *const chains[] = {"inbound_guard", "outbound_guard", "inbound", "outbound"};
    AUTO_NFTABLES struct nftables *nftables = NULL;
    TRY(nftables_open(netns_fd, &nftables));
    for (size_t i = 0; i < ARRAY_LEN(chains); i++)
        TRY(nftables_flush_chain(nftables, pod_table, chains[i]));
    return NULL;
}

struct error *capture_remove_node_table(void)
{
    AUTO_NFTABLES struct nftables *nftables = NULL;
    TRY(nftables_open(NETNS_CURRENT, &nftables));
    return nftables_delete_table(nftables, node_table);
}

static struct error *remove_istio_chains(int netns_fd, struct nftables *nftables, int family, const char *table)
{
    const struct nft_table as_nft = {family == AF_INET6 ? NFPROTO_IPV6 : NFPROTO_IPV4, table};
    for (size_t i = 0; i < ARRAY_LEN(istio_chains); i++) {
        TRY(nftables_delete_chain(nftables, as_nft, istio_chains[i]));
        TRY(xtables_delete_chain(netns_fd, (struct xtables_chain){family, table, istio_chains[i]}));
    }
    return NULL;
}

struct error *capture_remove_istio(int netns_fd)
{
    AUTO_NFTABLES struct nftables *nftables = NULL;
    TRY(nftables_open(netns_fd, &nftables));
    for (size_t i = 0; i < ARRAY_LEN(istio_tables); i++) {
        TRY(remove_istio_chains(netns_fd, nftables, AF_INET6, istio_tables[i]));
        TRY(remove_istio_chains(netns_fd, nftables, AF_INET, istio_tables[i]));
        TRY(nftables_delete_table(nftables, (struct nft_table){NFPROTO_INET, istio_native_tables[i]}));
    }
    return NULL;
}
