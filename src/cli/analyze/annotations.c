/* Istio's annotations, misspelt or on the wrong kind. */
#include "cli/analyze/analysis.h"

#include "kube/schema/formats.h"

static const struct finding_type misplaced = {"IST0107", FINDING_WARNING,
                                              "move it; a workload's belong in its template"};
static const struct finding_type unknown = {"IST0108", FINDING_WARNING, "correct its name, or remove it"};
static const struct finding_type deprecated = {"IST0135", FINDING_INFO, "use what Istio has in its place"};

/* With no kinds, they may stand anywhere. */
static const struct {
    const char *prefix, *names, *kinds;
    bool is_deprecated;
} known[] = {
    {"ambient.istio.io/", "redirection bypass-inbound-capture dns-capture", "Pod", false},
    {"ambient.istio.io/", "waypoint-inbound-binding", "Gateway GatewayClass", false},
    {"sidecar.istio.io/",
     "status rewriteAppHTTPProbers proxyImage proxyImageType proxyCPU proxyCPULimit proxyMemory proxyMemoryLimit "
     "interceptionMode bootstrapOverride statsHistogramBuckets statsHistogramBins statsFlushInterval "
     "statsEvictionInterval userVolume userVolumeMount logLevel componentLogLevel agentLogLevel nativeSidecar "
     "capNetBindService",
     "Pod", false},
    {"sidecar.istio.io/",
     "inject discoveryAddress statsInclusionPrefixes statsInclusionSuffixes statsInclusionRegexps extraStatTags "
     "statsCompression",
     "Pod", true},
    {"traffic.sidecar.istio.io/",
     "includeOutboundIPRanges excludeOutboundIPRanges includeInboundPorts excludeInboundPorts includeOutboundPorts "
     "excludeOutboundPorts excludeInterfaces",
     "Pod", false},
    {"traffic.sidecar.istio.io/", "kubevirtInterfaces", "Pod", true},
    {"status.sidecar.istio.io/", "port", "Pod", false},
    {"readiness.status.sidecar.istio.io/", "initialDelaySeconds periodSeconds failureThreshold applicationPorts", "Pod",
     false},
    {"proxy.istio.io/", "config overrides", "Pod", false},
    {"inject.istio.io/", "templates", "Pod", false},
    {"prometheus.istio.io/", "merge-metrics", "Pod", false},
    {"istio.io/", "reroute-virtual-interfaces", "Pod", false},
    {"istio.io/", "dry-run", "AuthorizationPolicy", false},
    {"istio.io/", "rev dataplane-mode", NULL, false},
    {"networking.istio.io/", "exportTo", "Service", false},
    {"networking.istio.io/", "traffic-distribution", "Namespace Service ServiceEntry", false},
    {"networking.istio.io/", "service-type", NULL, false},
    {"traffic.istio.io/", "nodeSelector", "Service", false},
    {"alpha.istio.io/", "kubernetes-serviceaccounts canonical-serviceaccounts", "Service", true},
    {"topology.istio.io/", "controlPlaneClusters", "Namespace", false},
    {"galley.istio.io/", "analyze-suppress", NULL, false},
    {"gateway.istio.io/", "controller-version service-account name-override", NULL, false},
};

static void check_annotation(struct analysis *analysis, struct place place, const char *key, enum kind as)
{
    AUTO_FREE char *guess = NULL;
    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        struct slice name = slice_of_text(key), similar;
        if (!slice_take_prefix(&name, known[i].prefix))
            continue;
        if (!words_include(known[i].names, (const char *)name.data)) {
            if (!guess && words_find_similar(known[i].names, (const char *)name.data, &similar))
                guess = xasprintf("; did you mean %.*s?", SLICE_ARGS(similar));
            continue;
        }
        if (known[i].kinds && !words_include(known[i].kinds, kind_info(as)->name))
            findings_add(&analysis->findings, &misplaced, place, "has effect only on: %s", known[i].kinds);
        else if (known[i].is_deprecated)
            findings_add(&analysis->findings, &deprecated, place, "is deprecated");
        return;
    }
    findings_add(&analysis->findings, &unknown, place, "is not one of Istio's annotations%s", text_or(guess, ""));
}

void check_annotations(struct analysis *analysis, struct object_ref ref, const json_t *metadata, const char *field,
                       enum kind as)
{
    const char *key;
    json_t *value;
    json_object_foreach (JSON_AT(metadata, "annotations"), key, value) {
        AUTO_FREE char *path = xasprintf("%s.annotations.%s", field, key);
        if (strstr(key, ".istio.io/") || slice_starts_with(slice_of_text(key), "istio.io/"))
            check_annotation(analysis, place_in(ref, path), key, as);
    }
}
