#include "proxy/dns/dns_proxy.h"

#include "base/file.h"
#include "base/list.h"
#include "base/log.h"
#include "proxy/dns/tcp.h"
#include "proxy/dns/udp.h"

struct dns_proxy {
    struct dns_shared shared;
    struct list servers;
};

struct dns_server {
    struct list link;
    struct dns_pod pod;
    struct {
        struct dns_udp *udp;
        struct dns_tcp *tcp;
    } families[2]; /* IPv4, then IPv6, which may be absent. */
};

struct dns_proxy *dns_proxy_new(struct event_base *loop, const struct dns_proxy_options *options)
{
    struct dns_proxy *proxy = NEW(struct dns_proxy);
    proxy->shared.loop = loop;
    proxy->shared.options = *options;
    list_init(&proxy->servers);
    AUTO_BUFFER struct buffer resolv_conf = {0};
    log_failure(LOG_LEVEL_DEBUG, "dns", file_read("/etc/resolv.conf", MIB, &resolv_conf));
    proxy->shared.fallback = dns_fallback_server(buffer_slice(&resolv_conf));
    return proxy;
}

void dns_proxy_free(struct dns_proxy *proxy)
{
    if (!proxy)
        return;
    dns_stats_done(&proxy->shared.stats);
    free(proxy);
}

void dns_proxy_drain(struct dns_proxy *proxy)
{
    LIST_FOR_EACH (struct dns_server, server, &proxy->servers, link) {
        for (size_t i = 0; i < ARRAY_LEN(server->families) && server->families[i].udp; i++) {
            dns_udp_drain(server->families[i].udp);
            dns_tcp_drain(server->families[i].tcp);
        }
    }
}

size_t dns_proxy_count_unanswered(const struct dns_proxy *proxy)
{
    return proxy->shared.unanswered;
}

void dns_proxy_write_metrics(const struct dns_proxy *proxy, struct buffer *out)
{
    dns_stats_write(&proxy->shared.stats, out);
}

static struct error *listen_on_family(struct dns_server *server, int family)
{
    size_t i = family == AF_INET6;
    TRY(dns_udp_new(&server->pod, family, &server->families[i].udp));
    return dns_tcp_new(&server->pod, family, &server->families[i].tcp);
}

static void stop_listening(struct dns_server *server)
{
    for (size_t i = 0; i < ARRAY_LEN(server->families); i++) {
        dns_udp_free(TAKE_PTR(server->families[i].udp));
        dns_tcp_free(TAKE_PTR(server->families[i].tcp));
    }
}

struct error *dns_server_new(struct dns_proxy *proxy, int netns_fd, const char *namespace, struct dns_server **ret)
{
    struct dns_server *server = NEW(struct dns_server);
    list_append(&proxy->servers, &server->link);
    server->pod = (struct dns_pod){.shared = &proxy->shared, .netns_fd = netns_fd};
    AUTO(workload_release)
    const struct workload *stand_in =
        workload_seal(&(struct workload){.namespace = namespace, .network = proxy->shared.options.network});
    dns_server_set_workload(server, stand_in);

    struct error *error = listen_on_family(server, AF_INET);
    if (!error && proxy->shared.options.ipv6) {
        error = listen_on_family(server, AF_INET6);
        if (error && error->code == EAFNOSUPPORT)
            error_free(TAKE_PTR(error));
    }
    /* The pod may well have a use of its own for the port. */
    if (error && error->code == EADDRINUSE && proxy->shared.options.only_relays) {
        log_failure(LOG_LEVEL_WARN, "dns", error_wrap(error, "a pod in %s", namespace));
        stop_listening(server);
    } else if (error) {
        dns_server_free(server);
        return error;
    }
    *ret = server;
    return NULL;
}

void dns_server_free(struct dns_server *server)
{
    if (!server)
        return;
    stop_listening(server);
    dns_source_release(server->pod.source);
    workload_release(server->pod.workload);
    list_remove(&server->link);
    free(server);
}

void dns_server_set_workload(struct dns_server *server, const struct workload *workload)
{
    struct dns_pod *pod = &server->pod;
    if (pod->workload == workload)
        return;
    workload_release(pod->workload);
    pod->workload = workload_hold(workload);
    struct dns_source *previous = pod->source;
    pod->source = dns_source_hold(&pod->shared->stats, workload->canonical_name, workload->canonical_revision);
    dns_source_release(previous);
}
