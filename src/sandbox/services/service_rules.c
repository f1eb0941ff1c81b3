#include "sandbox/services/service_rules.h"

#include "base/vector.h"
#include "net/kernel/nft.h"

struct node_rules {
    struct service_rules *rules;
    int netns_fd;
    struct nft_job *job;
};

struct service_rules {
    struct event_base *loop;
    VECTOR(struct node_rules) nodes;
    struct buffer script;
    struct error *failure;
};

struct service_rules *service_rules_new(struct event_base *loop)
{
    struct service_rules *rules = NEW(struct service_rules);
    rules->loop = loop;
    return rules;
}

void service_rules_free(struct service_rules *rules)
{
    if (!rules)
        return;
    VECTOR_FOR_EACH (node, &rules->nodes)
        nft_cancel(node->job);
    VECTOR_DONE(&rules->nodes);
    buffer_done(&rules->script);
    error_free(rules->failure);
    free(rules);
}

void service_rules_add_node(struct service_rules *rules, int netns_fd)
{
    VECTOR_PUSH(&rules->nodes, (struct node_rules){.rules = rules, .netns_fd = netns_fd});
}

static void on_loaded(void *context, struct error *error)
{
    struct node_rules *node = context;
    node->job = NULL;
    if (!error)
        return;
    AUTO_ERROR struct error *cause = error;
    const char *remedy = "";
    if (strstr(cause->text, "Message too long"))
        remedy = "\nIn a user namespace the rules must fit one socket buffer. Run as root, or: "
                 "sudo sysctl net.core.wmem_default=4194304";
    else if (cause->code == EIO)
        remedy = "\nThe kernel needs nftables with NAT. Try: sudo modprobe -a nf_tables nft_chain_nat nft_nat nft_masq "
                 "nft_redir nft_ct nft_numgen nft_reject_inet";
    error_free(node->rules->failure);
    node->rules->failure = error_new(EIO, "load the service rules: %s%s", cause->text, remedy);
}

void service_rules_load(struct service_rules *rules, struct slice script)
{
    if (!rules->failure && slice_equal(buffer_slice(&rules->script), script))
        return;
    error_free(TAKE_PTR(rules->failure));
    buffer_truncate(&rules->script, 0);
    buffer_add(&rules->script, script);
    VECTOR_FOR_EACH (node, &rules->nodes)
        node->job = nft_start(rules->loop, node->netns_fd, script, on_loaded, node);
}

bool service_rules_are_loading(const struct service_rules *rules)
{
    VECTOR_FOR_EACH (node, &rules->nodes) {
        if (node->job)
            return true;
    }
    return false;
}

const struct error *service_rules_failure(const struct service_rules *rules)
{
    return rules->failure;
}
