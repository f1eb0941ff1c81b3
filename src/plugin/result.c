#include "plugin/result.h"

#include "base/address.h"
#include "base/text.h"

static struct error *add_ip(json_t *ips, const char *text, struct ip_addr *ret)
{
    struct ip_range range;
    if (!ip_range_parse(slice_of_text(text), &range))
        return error_new(EINVAL, "prevResult: \"%s\" is not an IP address", text);
    json_array_append_new(ips, json_string(ip_addr_to_text(&range.addr).text));
    *ret = range.addr;
    return NULL;
}

/* Before 0.3.0 a result had one address of each family, under keys of their own. */
static struct error *read_early_addresses(const json_t *result, json_t *ips)
{
    static const char *const keys[] = {"ip4", "ip6"};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        struct ip_addr ip;
        if (json_is_object(JSON_AT(result, keys[i])))
            TRY(add_ip(ips, JSON_TEXT(result, keys[i], "ip"), &ip));
    }
    return NULL;
}

/* Each address names its family until 0.4.0, and does not from 1.0.0. */
static struct error *convert_addresses(json_t *result, enum cni_version version, json_t *ips)
{
    json_t *entries = JSON_AT(result, "ips");
    if (entries && !json_is_null(entries) && !json_is_array(entries))
        return error_new(EINVAL, "prevResult: ips must be a list");
    JSON_FOR_EACH (entry, entries) {
        struct ip_addr ip = {0};
        TRY(add_ip(ips, JSON_TEXT(entry, "address"), &ip));
        if (version < CNI_1_0_0)
            json_object_set_new(entry, "version", json_string(ip_addr_family(&ip) == AF_INET6 ? "6" : "4"));
        else
            json_object_del(entry, "version");
    }
    return NULL;
}

struct error *cni_result_pass_on(struct cni_call *call, json_t **ret_result, json_t **ret_ips)
{
    const json_t *previous = JSON_AT(call->config, "prevResult");
    AUTO_JSON json_t *result = previous && !json_is_null(previous) ? json_deep_copy(previous) : json_object();
    AUTO_JSON json_t *ips = json_array();
    bool early = call->version < CNI_0_3_0;
    call->code = CNI_INCOMPATIBLE_VERSION;
    bool has_early_form = JSON_AT(result, "ip4") || JSON_AT(result, "ip6"), has_later_form = JSON_AT(result, "ips");
    if (early ? has_later_form : has_early_form)
        return error_new(EINVAL, "prevResult is not in the form of cniVersion %s", cni_version_name(call->version));
    call->code = CNI_UNDECODABLE;
    if (!json_is_object(result))
        return error_new(EINVAL, "prevResult must be an object");
    TRY(early ? read_early_addresses(result, ips) : convert_addresses(result, call->version, ips));
    json_object_set_new(result, "cniVersion", json_string(cni_version_name(call->version)));
    *ret_result = TAKE_PTR(result);
    *ret_ips = TAKE_PTR(ips);
    return NULL;
}

json_t *cni_result_versions(struct slice input)
{
    AUTO_JSON json_t *request = NULL;
    error_free(json_parse(input, &request));
    json_t *supported = json_array();
    for (int version = 0; version <= CNI_NEWEST; version++)
        json_array_append_new(supported, json_string(cni_version_name(version)));
    const char *used = text_or(JSON_TEXT(request, "cniVersion"), cni_version_name((enum cni_version)CNI_NEWEST));
    return json_pack("{s:s, s:o}", "cniVersion", used, "supportedVersions", supported);
}

json_t *cni_result_error(const struct cni_call *call, const struct error *error)
{
    AUTO_BUFFER struct buffer message = {0};
    text_add_printable(&message, slice_of_text(error->text));
    return json_pack("{s:s, s:i, s:s}", "cniVersion", cni_version_name(call->version), "code", (int)call->code, "msg",
                     buffer_text(&message));
}
