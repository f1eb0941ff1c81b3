/* The small parsers of settings, annotations and files. The first byte picks one. */
#include "fuzz.h"

#include "agent/capture/rules.h"
#include "agent/install/config.h"
#include "agent/pods/census.h"
#include "base/base64.h"
#include "base/clock.h"
#include "base/spiffe.h"
#include "kube/api/access/url.h"
#include "kube/api/refusal.h"
#include "kube/patch.h"
#include "kube/selector.h"
#include "proxy/settings/log_scopes.h"
#include "proxy/settings/workers.h"
#include "translate/mesh_config.h"

static void read_values(struct slice text)
{
    struct ip_range range, range_again;
    if (ip_range_parse(text, &range))
        CHECK(ip_range_parse(slice_of_text(ip_range_to_text(&range).text), &range_again) &&
              ip_range_contains(&range, &range_again.addr));
    struct ip_port address, address_again;
    if (ip_port_parse(text, &address))
        CHECK(ip_port_parse(slice_of_text(ip_port_to_text(&address).text), &address_again) &&
              ip_port_equal(&address, &address_again));
    int64_t ms;
    if (time_parse(text, &ms))
        CHECK(time_to_text(ms).text[0]);
    CHECK(!duration_parse(text, &ms) || ms >= 0);
    struct spiffe_id id;
    CHECK(!spiffe_parse(text, &id) || (id.trust_domain.len > 0 && id.namespace.len > 0 && id.service_account.len > 0));
}

static void read_encodings(struct slice text)
{
    AUTO_BUFFER struct buffer bytes = {0}, encoded = {0}, again = {0}, quoted = {0};
    if (base64_decode(text, &bytes)) {
        base64_encode(&encoded, buffer_slice(&bytes));
        CHECK(base64_decode(buffer_slice(&encoded), &again) && slice_equal(buffer_slice(&bytes), buffer_slice(&again)));
    }
    text_add_quoted(&quoted, text);
    AUTO_JSON json_t *string = json_loadb(buffer_text(&quoted), quoted.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    CHECK(string);
    CHECK(!text_is_utf8(text) || slice_equal(text, slice_of(json_string_value(string), json_string_length(string))));
}

static void read_settings(struct slice input)
{
    AUTO_FREE char *text = slice_dup(input);
    AUTO_ARENA struct arena arena = {0};
    struct server_url server = {.host = "api.test", .port = 443};
    server_url_skips_proxy(&server, text);
    if (succeeds(server_url_parse(&arena, text, &server)))
        CHECK(!strpbrk(server.host, "\r\n ") && !strpbrk(server.path, "\r\n "));
    struct http_proxy proxy;
    if (succeeds(proxy_url_parse(&arena, text, &proxy)))
        CHECK(!strpbrk(text_or(proxy.authorization, ""), "\r\n"));
    AUTO_BUFFER struct buffer filter = {0}, notes = {0};
    log_scopes_translate(text, &filter, &notes);
    AUTO_JSON json_t *object = json_pack("{s:s, s:{s:s}}", "app", "cart", "spec", "nodeName", "node1");
    field_selector_matches(text, object);
    label_query_matches(text, object);
}

static void read_cgroup_files(struct slice text)
{
    struct cgroup_owner owner;
    CHECK(!cgroup_owner_parse(text, &owner) || !strpbrk(owner.pod_uid, "/\n"));
    cpu_quota_parse(text);
}

static void read_annotations(struct slice text)
{
    AUTO_JSON json_t *annotations = NULL;
    if (!succeeds(json_parse(text, &annotations)))
        return;
    AUTO_JSON json_t *pod = json_pack("{s:{s:O}}", "metadata", "annotations", annotations);
    const struct rule_settings settings = {
        .ipv6 = true, .probe_v4 = ip_addr_loopback(AF_INET), .probe_v6 = ip_addr_loopback(AF_INET6)};
    struct pod_options options;
    succeeds(pod_options_read(&settings, pod, &options));
    for (size_t i = 0; i < options.virtual_interface_count; i++)
        CHECK(!strpbrk(options.virtual_interfaces[i], "\n;\"\\*${}# "));
    AUTO_BUFFER struct buffer rules = {0};
    rules_write_pod(&rules, RULES_CAPTURE, &settings, &options, false);
    CHECK(strlen(buffer_text(&rules)) == rules.len);
}

static void read_mesh_config(struct slice text)
{
    AUTO(mesh_config_release) struct mesh_config *config = NULL;
    if (!succeeds(mesh_config_parse(text, &config)))
        return;
    AUTO_JSON json_t *labels = json_pack("{s:s}", "team", "shop");
    mesh_config_selects(config, labels);
    mesh_config_visibility(config, labels);
    CHECK(mesh_config_equal(config, config));
}

static void read_cni_config(struct slice text)
{
    AUTO_JSON json_t *primary = NULL, *with = NULL, *held = NULL;
    if (!succeeds(cni_config_parse(text, &primary)))
        return;
    AUTO_JSON json_t *entry = cni_entry_new("lateen-cni", NULL, &(struct text_list){0});
    succeeds(cni_config_with_hold(primary, entry, &held));
    if (!succeeds(cni_config_with_entry(primary, entry, "10-primary.conflist", &with)))
        return;
    AUTO_JSON json_t *without = cni_config_without_plugin(with, "lateen-cni");
    CHECK(cni_config_is_ours(with) && cni_config_has_mesh(with) && !cni_config_has_plugin(without, "lateen-cni"));
    CHECK(cni_config_makes_network(with) == cni_config_makes_network(primary));
}

/* An array of two values. */
static void read_objects(struct slice text)
{
    AUTO_JSON json_t *pair = NULL;
    succeeds(json_parse(text, &pair));
    const json_t *first = json_array_get(pair, 0), *second = json_array_get(pair, 1);
    CHECK(!succeeds(api_refusal(403, first, text)));
    label_selector_matches(first, second);
    if (!json_is_object(first) || !json_is_object(second))
        return;
    AUTO_JSON json_t *merged = patch_merge(first, second);
    AUTO_JSON json_t *again = patch_merge(merged, second);
    CHECK(json_equal(merged, again));
    AUTO_JSON json_t *applied = patch_apply(first, second);
}

void fuzz(struct slice input)
{
    void (*const readers[])(struct slice) = {read_values,      read_encodings,   read_settings,   read_cgroup_files,
                                             read_annotations, read_mesh_config, read_cni_config, read_objects};
    uint8_t choice = 0;
    slice_take_u8(&input, &choice);
    readers[choice % ARRAY_LEN(readers)](input);
}
