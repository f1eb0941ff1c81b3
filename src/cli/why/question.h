/* The connection that `lateen why` is asked about: from its operands to a pod and the addresses that it would dial. */
#pragma once

#include "base/vector.h"
#include "mesh/index.h"

/* Zeroed is empty. It borrows from the operands and from the view. */
struct question {
    struct slice client_namespace, client_name;
    const char *destination; /* As typed. */
    struct slice host;
    uint16_t port;

    const char *cluster_domain;
    const struct workload *client;
    VECTOR(struct ip_addr) addresses; /* Several for a headless service; none if the name gives none. */
    const struct service *service;    /* The one that the host name stands for, or NULL. */
    bool external; /* The mesh's DNS does not answer the name. An address is then the start of an entry's range. */
};

/* The errors of both are EINVAL. */
struct error *question_parse(struct question *question, const char *client, const char *destination) MUST_USE;
struct error *question_resolve(struct question *question, const struct mesh_index *mesh, const char *cluster_domain)
    MUST_USE;

void question_done(struct question *question);
#define AUTO_QUESTION __attribute__((cleanup(question_done)))
