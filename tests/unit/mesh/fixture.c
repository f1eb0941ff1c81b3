#include "fixture.h"

struct ip_addr ip(const char *text)
{
    return range(text).addr;
}

struct ip_range range(const char *text)
{
    struct ip_range parsed;
    assert_true(ip_range_parse(slice_of_text(text), &parsed));
    return parsed;
}

struct ip_port ip_and_port(const char *text)
{
    struct ip_port parsed;
    assert_true(ip_port_parse(slice_of_text(text), &parsed));
    return parsed;
}

void add_hex(struct buffer *out, const char *hex)
{
    size_t len = strlen(hex) / 2;
    assert_true(text_parse_hex(slice_of_text(hex), buffer_reserve(out, len), len));
    buffer_commit(out, len);
}

void assert_json(json_t *actual, const char *expected)
{
    AUTO_FREE char *text = xstrdup(expected);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    AUTO_JSON json_t *wanted = NULL;
    assert_ok(json_parse(slice_of_text(text), &wanted));
    if (!json_equal(actual, wanted))
        fail_msg("got %s", json_dumps(actual, JSON_ENCODE_ANY));
    json_decref(actual);
}

const struct workload *put_workload(struct mesh_index *mesh, struct workload draft)
{
    draft.namespace = text_or(draft.namespace, "shop");
    draft.uid = text_or(draft.uid, draft.name);
    draft.service_account = text_or(draft.service_account, draft.name);
    const struct workload *workload = workload_seal(&draft);
    mesh_put_workload(mesh, workload);
    return workload;
}

const struct service *put_service(struct mesh_index *mesh, struct service draft)
{
    draft.namespace = text_or(draft.namespace, "shop");
    const struct service *service = service_seal(&draft);
    mesh_put_service(mesh, service);
    return service;
}

const struct policy *put_policy(struct mesh_index *mesh, struct policy draft)
{
    draft.namespace = text_or(draft.namespace, "shop");
    const struct policy *policy = policy_seal(&draft);
    mesh_put_policy(mesh, policy);
    return policy;
}

void try_damaged(struct slice valid, void (*try)(struct slice bytes))
{
    for (size_t at = 0; at < valid.len; at++) {
        /* Copies of the exact size, so that the sanitizer sees a read past the end. */
        AUTO_FREE uint8_t *cut = xmemdup(valid.data, max_size(at, 1));
        try(slice_of(cut, at));
        for (unsigned bit = 0; bit < 8; bit++) {
            AUTO_FREE uint8_t *flipped = xmemdup(valid.data, valid.len);
            flipped[at] ^= 1U << bit;
            try(slice_of(flipped, valid.len));
        }
    }
}
