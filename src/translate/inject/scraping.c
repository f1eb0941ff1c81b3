/* A pod's annotations can send Prometheus to only one port. That becomes the proxy's, which adds the application's
 * metrics to its own. */
#include "translate/inject/injection.h"

#include "kube/schema/formats.h"

#define TARGET_VARIABLE "ISTIO_PROMETHEUS_ANNOTATIONS"
#define SCRAPE_KEY "prometheus.io/scrape"
#define PORT_KEY "prometheus.io/port"
#define PATH_KEY "prometheus.io/path"
#define MERGED_PATH "/stats/prometheus"
#define PROXY_PORTS "15000 15001 15004 15006 15008 15021 15053 15090"

static const char *const fields[][2] = {{"scrape", SCRAPE_KEY}, {"path", PATH_KEY}, {"port", PORT_KEY}};

/* Undoes an earlier injection, unless the annotations have been changed since. */
static void restore(struct injection *injection)
{
    const json_t *proxy = JSON_AT(injection->earlier, SIDECAR_CONTAINER);
    AUTO_FREE char *port = container_variable(proxy, STATUS_PORT_VARIABLE);
    AUTO_JSON json_t *target = container_json_variable(proxy, TARGET_VARIABLE);
    if (!proxy || !text_equal(injection_annotation(injection, PORT_KEY), port) ||
        !text_equal(injection_annotation(injection, PATH_KEY), MERGED_PATH) ||
        !text_equal(injection_annotation(injection, SCRAPE_KEY), "true"))
        return;
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        if (*JSON_TEXT(target, fields[i][0]))
            json_object_set(injection->annotations, fields[i][1], JSON_AT(target, fields[i][0]));
        else
            json_object_del(injection->annotations, fields[i][1]);
    }
}

static struct error *redirect(struct injection *injection, json_t *target)
{
    const char *text = injection_annotation(injection, PORT_KEY);
    uint64_t port = 0;
    if (!text_is_empty(text) && (!slice_parse_uint(slice_of_text(text), UINT16_MAX, &port) || port == 0))
        return annotation_is_not(PORT_KEY, text, "a port");
    if (port == injection->capture.status_port)
        return NULL;
    AUTO_FREE char *number = xasprintf("%d", (int)port);
    if (words_include(PROXY_PORTS, number))
        return annotation_is_not(PORT_KEY, number, "the application's port: it is kept for the sidecar");
    bool has_any = false;
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        has_any |= !text_is_empty(injection_annotation(injection, fields[i][1]));
    for (size_t i = 0; i < ARRAY_LEN(fields) && has_any; i++)
        json_object_set_new(target, fields[i][0], json_string(JSON_TEXT(injection->annotations, fields[i][1])));
    json_object_set_new(injection->annotations, SCRAPE_KEY, json_string("true"));
    json_object_set_new(injection->annotations, PORT_KEY, json_sprintf("%u", injection->capture.status_port));
    json_object_set_new(injection->annotations, PATH_KEY, json_string(MERGED_PATH));
    return NULL;
}

struct error *injection_merge_metrics(struct injection *injection)
{
    bool merges = json_is_true(JSON_AT(injection->settings, "mergeMetrics")), is_scraped = true;
    TRY(injection_switch(injection, "prometheus.istio.io/merge-metrics", &merges));
    restore(injection);
    text_parse_bool(JSON_TEXT(injection->annotations, SCRAPE_KEY), &is_scraped);
    AUTO_JSON json_t *target = json_object();
    if (merges && is_scraped && injection->capture.status_port != 0)
        TRY(redirect(injection, target));
    return container_set_json_variable(injection->proxy, TARGET_VARIABLE, target);
}
