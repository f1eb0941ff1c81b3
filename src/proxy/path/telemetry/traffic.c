#include "proxy/path/telemetry/traffic.h"

#include "base/sealed.h"

static void release_route(struct traffic *traffic)
{
    workload_release(traffic->source);
    workload_release(traffic->destination);
    service_release(traffic->service);
}

void traffic_set_route(struct traffic *traffic, const struct workload *source, const struct workload *destination,
                       const struct service *service)
{
    struct traffic before = *traffic;
    traffic->source = workload_hold(source);
    traffic->destination = workload_hold(destination);
    traffic->service = service_hold(service);
    traffic->routed = true;
    release_route(&before);
}

void traffic_done(struct traffic *traffic)
{
    release_route(traffic);
    sealed_release(traffic->peer_identity);
    free(traffic->authority);
}

static void add_identity(const char *presented, const struct workload *workload, struct buffer *out)
{
    if (presented) {
        buffer_add_text(out, presented);
    } else if (workload) {
        const char *parts[] = {
            SPIFFE_SCHEME, workload->trust_domain, "/ns/", workload->namespace, "/sa/", workload->service_account,
        };
        for (size_t i = 0; i < ARRAY_LEN(parts); i++)
            buffer_add_text(out, parts[i]);
    }
}

void traffic_add_source_identity(const struct traffic *traffic, struct buffer *out)
{
    if (traffic->tunnelled)
        add_identity(traffic->inbound ? traffic->peer_identity : NULL, traffic->source, out);
}

void traffic_add_destination_identity(const struct traffic *traffic, struct buffer *out)
{
    add_identity(traffic->inbound ? NULL : traffic->peer_identity, traffic->destination, out);
}
