/* The answer of `lateen why`. It is built as the JSON that docs/reference/cli.md describes, and the text is made from
 * that, so the two cannot differ. */
#pragma once

#include "cli/view/view.h"
#include "cli/why/outcome.h"
#include "cli/why/question.h"
#include "kube/network_policy.h"
#include "mesh/authorize.h"

json_t *explain(const struct view *view, const struct question *question) ALLOCATES;
void explanation_write(const json_t *explanation, struct buffer *out);

/* Authorizes a connection, and sets "allowed", "reason" and "policies" in its outcome. */
void explain_policies(const struct view *view, const struct authorization_request *request, json_t *outcome);
char *principal_of(const struct spiffe_id *id) ALLOCATES; /* As a policy writes it. */
/* Appends to the outcome's "notes" what the server's policies appear to do and do not. */
void explain_notices(const struct view *view, const struct workload *server, json_t *outcome);
/* The same for what was dialled: a service, or else a workload. Either may be NULL. */
void explain_destination_notices(const struct view *view, const struct service *service,
                                 const struct workload *workload, json_t *outcome);
/* For a server outside the mesh: a note, if its policies would refuse the connection once it joined. */
void explain_unenforced(const struct view *view, const struct authorization_request *request, json_t *outcome);

/* One hop on the network below the mesh. `server` may be NULL. */
struct hop {
    const struct workload *client, *server;
    struct ip_port address;
};
/* Refuses the outcome if a NetworkPolicy blocks the hop. */
void explain_network(const struct view *view, const struct hop *hop, json_t *outcome);

/* Each appends to the outcome's "suggestions". */
void suggest_allow_policy(const struct view *view, const struct authorization_request *request, json_t *outcome);
void suggest_exemption(struct origin rule, const struct authorization_request *request, json_t *outcome);
void suggest_joining(struct origin strictness, const struct authorization_request *request, json_t *outcome);
void suggest_network_policy(const struct view *view, enum network_direction direction,
                            const struct network_connection *connection, json_t *outcome);
