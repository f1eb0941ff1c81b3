#include "cli/analyze/network_plugin.h"

#include "cli/command.h"

static bool is_on(const json_t *config_map, const char *key)
{
    return text_equal(JSON_TEXT(config_map, "data", key), "true");
}

static void check_cilium(const json_t *config, struct findings *findings)
{
    const char *replacement = JSON_TEXT(config, "data", "kube-proxy-replacement");
    bool balances_sockets =
        is_on(config, "bpf-lb-sock") || text_equal(replacement, "strict") || text_equal(replacement, "true");
    const struct {
        bool is_wrong;
        const char *field, *text;
        struct finding_type type;
    } settings[] = {
        {is_on(config, "cni-exclusive"),
         "data.cni-exclusive",
         "Cilium removes the mesh's CNI file",
         {"LAT0131", FINDING_ERROR, "set Cilium's cni.exclusive=false"}},
        {balances_sockets && !is_on(config, "bpf-lb-sock-hostns-only"),
         "data.bpf-lb-sock-hostns-only",
         "Cilium picks a Service's endpoint before the proxy sees the connection",
         {"LAT0132", FINDING_ERROR, "set Cilium's socketLB.hostNamespaceOnly=true"}},
        {is_on(config, "enable-bpf-masquerade"),
         "data.enable-bpf-masquerade",
         "the kubelet's probes of pods in the mesh fail",
         {"LAT0133", FINDING_ERROR, "set Cilium's bpf.masquerade=false"}},
    };
    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        if (settings[i].is_wrong)
            findings_add(findings, &settings[i].type,
                         place_in(object_ref_of(KIND_CONFIG_MAP, config), settings[i].field), "%s", settings[i].text);
    }
}

static void check_calico(const json_t *felix, struct findings *findings)
{
    static const struct finding_type type = {"LAT0134", FINDING_ERROR, "set bpfConnectTimeLoadBalancing: Disabled"};
    const json_t *spec = JSON_AT(felix, "spec");
    if (json_is_true(JSON_AT(spec, "bpfEnabled")) &&
        (!text_equal(JSON_TEXT(spec, "bpfConnectTimeLoadBalancing"), "Disabled") ||
         json_is_true(JSON_AT(spec, "bpfConnectTimeLoadBalancingEnabled"))))
        findings_add(findings, &type,
                     (struct place){"FelixConfiguration", NULL, "default", .field = "spec.bpfConnectTimeLoadBalancing"},
                     "Calico picks a Service's endpoint before the proxy sees the connection");
}

void check_network_plugin(struct cluster *cluster, struct findings *findings)
{
    static const struct {
        const char *name, *group, *path;
        void (*check)(const json_t *config, struct findings *findings);
    } plugins[] = {
        {"Cilium", NULL, "/api/v1/namespaces/kube-system/configmaps/cilium-config", check_cilium},
        {"Calico", "crd.projectcalico.org", "/apis/crd.projectcalico.org/v1/felixconfigurations/default", check_calico},
    };
    for (size_t i = 0; i < ARRAY_LEN(plugins); i++) {
        AUTO_JSON json_t *config = NULL;
        bool is_served = true;
        AUTO_ERROR struct error *error =
            plugins[i].group ? cluster_has_group(cluster, plugins[i].group, &is_served) : NULL;
        if (!error && is_served)
            error = cluster_get(cluster, plugins[i].path, &config);
        if (error)
            command_warn("cannot look for %s's settings: %s", plugins[i].name, error->text);
        plugins[i].check(config, findings);
    }
}
