/* Ports that are found by name. They are sorted, since each of a service's ports is looked up for each endpoint. */
#pragma once

#include <stdint.h>

struct named_port {
    const char *name;
    uint16_t number;
    uint32_t position; /* Before sorting. */
};

void named_ports_sort(struct named_port *ports, uint32_t count);
/* In sorted ports. Of several with the name, that which came first; 0 if there is none. */
uint16_t named_port_find(const struct named_port *ports, uint32_t count, const char *name);
