/* ServiceEntry. Each record starts with a struct service_record. */
#pragma once

#include "translate/service/allocation.h"
#include "translate/workload/entry.h"

extern const struct reader_of_kind service_entry_reader;

struct service_entry {
    struct service_record service;
    struct entry_workload *endpoints;
    uint32_t endpoint_count;
    struct allocation allocation;
    bool races_connections;
};
