#include "translate/workload/named_ports.h"

#include "base/text.h"

#include <stdlib.h>

static int compare_ports(const void *left, const void *right)
{
    const struct named_port *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    return order != 0 ? order : (a->position > b->position) - (a->position < b->position);
}

void named_ports_sort(struct named_port *ports, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        ports[i].position = i;
    if (count > 1)
        qsort(ports, count, sizeof(*ports), compare_ports);
}

uint16_t named_port_find(const struct named_port *ports, uint32_t count, const char *name)
{
    name = text_or(name, "");
    uint32_t low = 0, high = count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (strcmp(ports[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && strcmp(ports[low].name, name) == 0 ? ports[low].number : 0;
}
