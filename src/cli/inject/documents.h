/* Injects the workloads among a file's documents, and keeps the rest as it is. */
#pragma once

#include "kube/reading/paths.h"
#include "translate/inject/inject.h"

struct documents {
    struct inject_request surroundings; /* With no pod. */
    json_t *output;                     /* An array, to which each document is appended. */
};

manifest_file_fn documents_inject; /* Its context is a struct documents. Warns on stderr. */
