#include "kube/pod_ports.h"

#include "base/text.h"

const char *port_protocol(const json_t *port)
{
    return text_or(JSON_TEXT(port, "protocol"), "TCP");
}

bool port_is_tcp(const json_t *port)
{
    return text_equal(port_protocol(port), "TCP");
}

bool port_from_json(const json_t *value, uint16_t *ret)
{
    json_int_t number = json_integer_value(value);
    if (number < 1 || number > UINT16_MAX)
        return false;
    *ret = (uint16_t)number;
    return true;
}

const json_t *pod_next_port(const json_t *pod, struct port_cursor *cursor)
{
    const json_t *regular = JSON_AT(pod, "spec", "containers"), *init = JSON_AT(pod, "spec", "initContainers");
    size_t regular_count = json_array_size(regular);
    for (; cursor->container < regular_count + json_array_size(init); cursor->container++, cursor->port = 0) {
        bool is_init = cursor->container >= regular_count;
        const json_t *container = is_init ? json_array_get(init, cursor->container - regular_count)
                                          : json_array_get(regular, cursor->container);
        if (is_init && !text_equal(JSON_TEXT(container, "restartPolicy"), "Always"))
            continue;
        const json_t *port = json_array_get(JSON_AT(container, "ports"), cursor->port++);
        if (port)
            return port;
    }
    return NULL;
}

uint16_t pod_named_port(const json_t *pod, const char *name, const char *protocol)
{
    struct port_cursor cursor = {0};
    for (const json_t *port; *name && (port = pod_next_port(pod, &cursor));) {
        uint16_t number;
        if (text_equal(JSON_TEXT(port, "name"), name) && text_equal(port_protocol(port), protocol) &&
            port_from_json(JSON_AT(port, "containerPort"), &number))
            return number;
    }
    return 0;
}
