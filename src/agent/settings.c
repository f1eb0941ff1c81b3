#include "agent/settings.h"

#include "base/environment.h"
#include "base/plugin_protocol.h"
#include "kube/manifest.h"

#include <stdio.h>

static struct error *read_address(const char *name, const char *text, int family, struct ip_addr *ret)
{
    environment_text(name, &text);
    if (!ip_addr_parse(slice_of_text(text), ret) || ip_addr_family(ret) != family)
        return error_new(EINVAL, "%s: \"%s\" is not an IPv%d address", name, text, family == AF_INET6 ? 6 : 4);
    return NULL;
}

static struct error *read_rules(struct rule_settings *rules)
{
    TRY(environment_bool("AMBIENT_IPV6", &rules->ipv6));
    TRY(environment_bool("AMBIENT_DNS_CAPTURE", &rules->dns_capture));
    TRY(read_address("HOST_PROBE_SNAT_IP", "169.254.7.127", AF_INET, &rules->probe_v4));
    return read_address("HOST_PROBE_SNAT_IPV6", "fd16:9254:7127:1337:ffff:ffff:ffff:ffff", AF_INET6, &rules->probe_v6);
}

static struct error *read_policy(struct enrolment_policy *policy)
{
    const char *excluded = getenv("EXCLUDE_NAMESPACES"), *selectors_text = getenv("AMBIENT_ENABLEMENT_SELECTOR");
    if (excluded) { /* Here, empty means none. */
        text_list_done(&policy->excluded_namespaces);
        text_list_add_fields(&policy->excluded_namespaces, slice_of_text(excluded), ',');
    }
    if (text_is_empty(selectors_text))
        return NULL;
    AUTO_JSON json_t *selectors = NULL;
    TRY(yaml_parse("AMBIENT_ENABLEMENT_SELECTOR", slice_of_text(selectors_text), &selectors));
    return error_wrap(enrolment_policy_set_selectors(policy, selectors), "AMBIENT_ENABLEMENT_SELECTOR");
}

struct error *agent_settings_read(struct agent_settings *settings)
{
    *settings = (struct agent_settings){
        .run_dir = PLUGIN_DEFAULT_RUN_DIR,
        .zds_socket = "/var/run/ztunnel/ztunnel.sock",
        .host_root = "",
        .health_address = ":8000",
        .metrics_address = settings->metrics_port,
        .add_timeout_s = 20,
        .rules = {.ipv6 = true, .dns_capture = true},
    };
    enrolment_policy_init(&settings->policy);
    environment_text("NODE_NAME", &settings->node_name);
    environment_text("CNI_AGENT_RUN_DIR", &settings->run_dir);
    environment_text("ZTUNNEL_UDS_ADDRESS", &settings->zds_socket);
    uint32_t port = 15014;
    TRY(environment_uint("MONITORING_PORT", 0, UINT16_MAX, &port));
    if (port > 0)
        snprintf(settings->metrics_port, sizeof(settings->metrics_port), ":%u", (uint16_t)port);
    TRY(read_rules(&settings->rules));
    return read_policy(&settings->policy);
}

void agent_settings_done(struct agent_settings *settings)
{
    enrolment_policy_done(&settings->policy);
}
