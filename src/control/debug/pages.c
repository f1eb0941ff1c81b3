#include "control/debug/pages.h"

#include "base/clock.h"
#include "control/ca/keeper.h"
#include "control/remote/report.h"
#include "control/source/source.h"
#include "control/writers/writers.h"
#include "control/xds/report.h"
#include "translate/multi/imports.h"

const struct translator_settings *debug_mesh_in_effect(const struct control *control)
{
    const struct translator *translator = source_state(control->source).translator;
    return translator ? translator_get_settings(translator) : &control->settings->mesh;
}

static json_t *describe_mesh(const struct control *control)
{
    struct source_state source = source_state(control->source);
    const struct translator_settings *mesh = debug_mesh_in_effect(control);
    json_t *in_effect = mesh->config ? json_copy(mesh->config->fields) : json_object();
    json_object_set_new(in_effect, "trustDomain", json_string(mesh->trust_domain));
    json_object_set_new(in_effect, "rootNamespace", json_string(mesh->root_namespace));
    json_t *ignored = json_array();
    for (size_t i = 0; source.config && i < source.config->ignored.len; i++)
        json_array_append_new(ignored, json_string(source.config->ignored.items[i]));
    return json_pack("{s:o, s:o, s:s*}", "config", in_effect, "ignored", ignored, "error", source.config_refusal);
}

static json_t *describe_sync(const struct control *control)
{
    return json_pack("{s:I, s:o}", "storeRevision", (json_int_t)source_state(control->source).revision, "proxies",
                     xds_report_sync(control->xds));
}

static json_t *describe_syncz(const struct control *control)
{
    return xds_report_syncz(control->xds);
}

static json_t *describe_health(const struct control *control)
{
    struct source_state source = source_state(control->source);
    const struct authority *authority = keeper_authority(control->keeper);
    struct store_health store = source_store_health(control->source);
    store_add_health(control->store, &store);
    return json_pack("{s:s, s:b, s:s?, s:s?, s:b, s:s?, s:I, s:I}", "version", LATEEN_VERSION, "leader",
                     writers_are_leading(control->writers), "caExpiry",
                     authority ? time_to_text(x509_not_after_ms(authority->signer)).text : NULL, "rootExpiry",
                     authority ? time_to_text(authority_roots_end_ms(authority)).text : NULL, "caUpdateRefused",
                     keeper_is_refusing(control->keeper), "meshConfigError", source.config_refusal, "invalidObjects",
                     (json_int_t)(source.translator ? translator_invalid_count(source.translator) : 0),
                     "failingWatches", (json_int_t)store.failing_watches);
}

static json_t *describe_clusters(const struct control *control)
{
    return remotes_describe(control->source, control->settings);
}

static json_t *describe_clusterz(const struct control *control)
{
    return remotes_describe_as_istio(control->source, control->settings);
}

static json_t *describe_imports(const struct control *control)
{
    const struct translator *translator = source_state(control->source).translator;
    return translator ? imports_save(translator) : json_object();
}

static json_t *describe_pages(const struct control *control);

/* Those with no function list resources, which are too many for one JSON tree. */
static const struct {
    const char *name;
    json_t *(*describe)(const struct control *control);
} pages[] = {
    {"ambientz", NULL},        {"clusters", describe_clusters}, {"clusterz", describe_clusterz},
    {"config_dump", NULL},     {"health", describe_health},     {"imports", describe_imports},
    {"list", describe_pages},  {"mesh", describe_mesh},         {"sync", describe_sync},
    {"syncz", describe_syncz},
};

static json_t *describe_pages(const struct control *control UNUSED)
{
    json_t *names = json_array();
    for (size_t i = 0; i < ARRAY_LEN(pages); i++)
        json_array_append_new(names, json_string(pages[i].name));
    return names;
}

/* istioctl knows the three failures by istiod's words. */
static int fail(struct buffer *body, int status, const char *text)
{
    buffer_printf(body, "%s\n", text);
    return status;
}

int debug_answer(const struct control *control, const struct debug_question *question, struct buffer *body)
{
    size_t flags = question->pretty ? JSON_INDENT(2) : JSON_COMPACT, i = 0;
    while (i < ARRAY_LEN(pages) && !text_equal(question->page, pages[i].name))
        i++;
    bool is_for_proxy = text_equal(question->page, "config_dump");
    if (i == ARRAY_LEN(pages))
        return fail(body, 404, "404 page not found");
    if (is_for_proxy && text_is_empty(question->proxy))
        return fail(body, 400, "You must provide a proxyID in the query string");
    if (pages[i].describe) {
        AUTO_JSON json_t *report = pages[i].describe(control);
        json_add_to_buffer(body, report, flags);
    } else if (!xds_report_resources(control->xds, is_for_proxy ? question->proxy : NULL, flags, body)) {
        return fail(body, 404, "Proxy not connected to this Pilot instance. It may be connected to another instance.");
    }
    buffer_add_byte(body, '\n');
    return 200;
}
