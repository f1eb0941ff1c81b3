/* Gateway and GatewayClass, as far as they describe a waypoint. */
#include "kube/schema/formats.h"
#include "kube/schema/kinds.h"

static const struct schema namespaces = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("from", ONE_OF("Same All Selector None")), OPTIONAL("selector", &label_selector_schema)),
};

static const struct schema allowed_routes = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("namespaces", &namespaces)),
    .unread = "kinds",
};

static const struct schema listener = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("name", &string_schema), REQUIRED("port", &port_number_schema),
                     REQUIRED("protocol", &string_schema), OPTIONAL("allowedRoutes", &allowed_routes)),
    .unread = "hostname tls",
    .growing = true,
};

static const struct schema gateway_spec = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("gatewayClassName", STRING_AS(format_not_empty)),
                     REQUIRED("listeners", SCHEMA(.type = SCHEMA_LIST, .items = &listener, .min = 1))),
    .unread = "addresses infrastructure allowedListeners tls backendTLS defaultScope",
    .growing = true,
};

static const struct schema address = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("type", &string_schema), REQUIRED("value", &string_schema)),
};

static const struct schema gateway_status = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("addresses", LIST_OF(&address))),
    .unread = "conditions listeners",
    .growing = true,
};

const struct schema gateway_schema = {
    .type = SCHEMA_RECORD,
    .fields = OBJECT_FIELDS(REQUIRED("spec", &gateway_spec), OPTIONAL("status", &gateway_status)),
};

static const struct schema class_spec = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("controllerName", STRING_AS(format_not_empty))),
    .unread = "description parametersRef",
    .growing = true,
};
const struct schema gateway_class_schema = OBJECT_WITH(REQUIRED("spec", &class_spec));
