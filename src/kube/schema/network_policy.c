/* NetworkPolicy. The commands read a value of the wrong shape as absent, which here means "everything". */
#include "base/address.h"
#include "kube/schema/formats.h"
#include "kube/schema/kinds.h"

static const char *format_cidr(const char *text)
{
    return strchr(text, '/') && !format_ip_range(text) ? NULL : "is not a range such as 10.0.0.0/8";
}

static bool is_strictly_within(const char *inner_text, const char *outer_text)
{
    struct ip_range inner, outer;
    return ip_range_parse(slice_of_text(inner_text), &inner) && ip_range_parse(slice_of_text(outer_text), &outer) &&
           inner.prefix_len > outer.prefix_len && ip_range_contains(&outer, &inner.addr);
}

static bool check_block(struct checker *checker, const json_t *block)
{
    const char *cidr = JSON_TEXT(block, "cidr");
    JSON_FOR_EACH (exception, JSON_AT(block, "except")) {
        if (!is_strictly_within(json_text(exception), cidr))
            return checker_fail(checker, "except", "%s is not a smaller range within %s", json_text(exception), cidr);
    }
    return true;
}

static const struct schema block = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("cidr", STRING_AS(format_cidr)), OPTIONAL("except", LIST_OF(STRING_AS(format_cidr)))),
    .check = check_block,
};

static bool has_map(const json_t *record, const char *field)
{
    return json_is_object(JSON_AT(record, field));
}

static bool check_peer(struct checker *checker, const json_t *peer)
{
    bool has_selector = has_map(peer, "podSelector") || has_map(peer, "namespaceSelector");
    if (has_map(peer, "ipBlock"))
        return !has_selector || checker_fail(checker, "ipBlock", "cannot stand beside a selector");
    return has_selector || checker_fail(checker, "", "needs a podSelector, a namespaceSelector or an ipBlock");
}

static const struct schema peer = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("podSelector", &label_selector_schema),
                     OPTIONAL("namespaceSelector", &label_selector_schema), OPTIONAL("ipBlock", &block)),
    .check = check_peer,
};

static const char *format_named_port(const char *text)
{
    return *text ? format_port_name(text) : format_not_empty(text);
}

static bool check_number_or_name(struct checker *checker, const json_t *value)
{
    static const struct schema name = {.type = SCHEMA_STRING, .format = format_named_port};
    return checker_visit(checker, "", json_is_string(value) ? &name : &port_number_schema, value);
}

static bool check_port_range(struct checker *checker, const json_t *port)
{
    const json_t *first = JSON_AT(port, "port"), *last = JSON_AT(port, "endPort");
    if (!json_is_integer(last))
        return true;
    if (!json_is_integer(first))
        return checker_fail(checker, "endPort", "needs a port that is a number");
    return json_integer_value(last) >= json_integer_value(first) ||
           checker_fail(checker, "endPort", "must not be below the port");
}

static const struct schema port = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("protocol", &protocol_schema), OPTIONAL("port", SCHEMA(.check = check_number_or_name)),
                     OPTIONAL("endPort", &port_number_schema)),
    .check = check_port_range,
};

static const struct schema ingress_rule = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("from", LIST_OF(&peer)), OPTIONAL("ports", LIST_OF(&port))),
};

static const struct schema egress_rule = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("to", LIST_OF(&peer)), OPTIONAL("ports", LIST_OF(&port))),
};

static const struct schema spec = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("podSelector", &label_selector_schema), OPTIONAL("ingress", LIST_OF(&ingress_rule)),
                     OPTIONAL("egress", LIST_OF(&egress_rule)),
                     OPTIONAL("policyTypes", SCHEMA(.type = SCHEMA_LIST, .items = ONE_OF("Ingress Egress"), .max = 2))),
};
const struct schema network_policy_schema = OBJECT_WITH(OPTIONAL("spec", &spec));
