#include "agent/capture/kernel_check.h"

#include "agent/capture/routes.h"
#include "agent/capture/rules.h"
#include "base/fd.h"
#include "base/text.h"
#include "net/kernel/capture.h"
#include "net/kernel/netns.h"
#include "net/kernel/nft.h"

#include <sys/capability.h>

/* Each needs the ones before it. */
static const struct {
    const char *name, *modules, *options;
    const char *type, *hook, *rule;
} features[] = {
    {"nftables", "nf_tables", "CONFIG_NF_TABLES and CONFIG_NF_TABLES_INET", "filter", "output", "accept"},
    {"connection tracking", "nft_ct", "CONFIG_NFT_CT", "filter", "output", "ct status dnat accept"},
    {"NAT in the inet family", "nft_chain_nat nft_nat", "CONFIG_NFT_NAT, in Linux 5.2 or later", "nat", "postrouting",
     "snat ip to 127.0.0.1"},
    {"redirection", "nft_redir", "CONFIG_NFT_REDIR", "nat", "output", "tcp dport 1 redirect to :2"},
    {"rejection", "nft_reject_inet", "CONFIG_NFT_REJECT_INET", "filter", "output", "tcp dport 1 reject with tcp reset"},
    {"connection marks", NULL, "CONFIG_NF_CONNTRACK_MARK", "route", "output", "meta mark set ct mark"},
    {"conntrack zones", NULL, "CONFIG_NF_CONNTRACK_ZONES", "filter", "output", "ct original zone set 2"},
};

static struct error *check_capability(cap_value_t capability, const char *name, const char *purpose)
{
    cap_flag_value_t value = CAP_CLEAR;
    cap_t held = must_allocate(cap_get_proc());
    cap_get_flag(held, capability, CAP_EFFECTIVE, &value);
    cap_free(held);
    if (value == CAP_CLEAR)
        return error_new(EPERM, "the agent cannot %s; run it as root with the capability %s", purpose, name);
    return NULL;
}

/* Elsewhere it would write the node's rules to no effect, and could take the node's namespace for a pod's. */
static struct error *check_host_network(const char *host_root)
{
    AUTO_FREE char *path = xasprintf("%s/proc/1/ns/net", host_root);
    AUTO_CLOSE int fd = -1;
    struct netns_id own = {0}, host = {0};
    AUTO_ERROR struct error *unknown = netns_open(path, &fd, &host);
    TRY(netns_identify(NETNS_CURRENT, &own));
    if (!unknown && !netns_id_equal(own, host))
        return error_new(EXDEV, "the agent is not in the node's network namespace; run it with hostNetwork");
    return NULL;
}

/* NULL if every feature works by itself. */
static struct error *find_missing_feature(int netns_fd)
{
    for (size_t i = 0; i < ARRAY_LEN(features); i++) {
        AUTO_FREE char *script =
            xasprintf("table inet check%zu {\n  chain c {\n    type %s hook %s priority 0\n    %s\n  }\n}\n", i,
                      features[i].type, features[i].hook, features[i].rule);
        AUTO_ERROR struct error *error = nft_run(netns_fd, slice_of_text(script));
        if (!error)
            continue;
        AUTO_FREE char *load =
            features[i].modules ? xasprintf("run `modprobe -a %s` on the node, or ", features[i].modules) : xstrdup("");
        return error_new(ENOTSUP, "the kernel lacks %s; %suse a kernel with %s (%s)", features[i].name, load,
                         features[i].options, error->text);
    }
    return NULL;
}

static struct error *check_rules(int netns_fd, const struct rule_settings *settings)
{
    AUTO_BUFFER struct buffer script = {0};
    rules_write_pod(&script, RULES_CAPTURE, settings, &(struct pod_options){.dns_capture = true}, false);
    rules_write_node(&script, settings, &(struct ip_list){0});
    AUTO_ERROR struct error *error = capture_prepare_node(netns_fd, settings->ipv6);
    bool is_prepared = !error;
    if (is_prepared)
        error = nft_run(netns_fd, buffer_slice(&script));
    if (error && (!is_prepared || error->code == EIO))
        TRY(find_missing_feature(netns_fd));
    return TAKE_PTR(error);
}

struct error *kernel_check(const struct rule_settings *settings, const char *host_root)
{
    TRY(check_capability(CAP_NET_ADMIN, "NET_ADMIN", "write rules"));
    TRY(check_capability(CAP_SYS_ADMIN, "SYS_ADMIN", "enter pods' network namespaces"));
    if (!text_is_empty(host_root))
        TRY(check_host_network(host_root));
    AUTO_CLOSE int netns_fd = -1;
    TRY(error_wrap(netns_create(&netns_fd), "a seccomp, AppArmor or SELinux profile must allow unshare and setns"));
    TRY(check_rules(netns_fd, settings));
    TRY(error_wrap(return_routes_add(netns_fd, false),
                   "the kernel lacks policy routing; use one with CONFIG_IP_MULTIPLE_TABLES"));
    return error_wrap(return_routes_add(netns_fd, settings->ipv6),
                      "the kernel lacks policy routing for IPv6; use one with CONFIG_IPV6_MULTIPLE_TABLES, or set "
                      "AMBIENT_IPV6=false");
}
