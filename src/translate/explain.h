/* What a translator can say about its objects: where each part came from, and what does not do what it appears to.
 * Ask after a flush. A notice is borrowed for the call, and other strings until the translator next changes. */
#pragma once

#include "translate/translator.h"

enum notice_cause {
    NOTICE_INVALID,        /* The object was refused; the text says what is in force instead. */
    NOTICE_HTTP_IN_ALLOW,  /* A rule with HTTP fields, which therefore allows nothing. */
    NOTICE_HTTP_IN_DENY,   /* HTTP fields beside others: more is denied than was asked. */
    NOTICE_HTTP_ONLY_DENY, /* Only HTTP fields: less is denied than was asked. */
    NOTICE_NOT_ENFORCED,   /* The whole object has no effect: AUDIT, CUSTOM, targetRefs, an empty selector... */
    NOTICE_APPROXIMATED,   /* A value that the proxy cannot match: more is refused than was asked. */
    NOTICE_NEVER_MATCHES,  /* A value that no peer can have. */
    NOTICE_DRY_RUN,
    NOTICE_IGNORED, /* A part of another kind of object that Lateen does not act on. */
    /* These two depend on other objects. */
    NOTICE_WAYPOINT,  /* One that is needed is not in use. */
    NOTICE_DISPLACED, /* Another object has the host name or address, or something that it needs is not there. */
};

struct notice {
    struct object_ref object;
    enum notice_cause cause;
    const char *field; /* "spec.rules[0].to[0].operation.paths"; suits manifest_line. */
    const char *text;  /* A sentence without the object and the field, in lower case and with no full stop. */
};

typedef void notice_fn(void *context, const struct notice *notice);
void translator_object_notices(const struct translator *translator, struct object_ref ref, notice_fn *visit,
                               void *context);
/* Of all objects, sorted by kind, namespace and name. */
void translator_all_notices(const struct translator *translator, notice_fn *visit, void *context);
/* Of the policies that cover a workload, or would if they were enforced. */
void translator_policy_notices(const struct translator *translator, const char *uid, notice_fn *visit, void *context);
/* Of a service that is dialled or else of a workload, of its waypoint, and of the policies that target them. Either may
 * be NULL. */
void translator_destination_notices(const struct translator *translator, const struct service *service,
                                    const struct workload *workload, notice_fn *visit, void *context);

/* The kind of object that a workload comes from, whose namespace and name it has. */
enum kind translator_workload_kind(const struct translator *translator, const struct workload *workload);
/* As far as the labels of the node's pods tell. istio-cni obeys no exclusion annotation. */
bool translator_node_has_istio_agent(const struct translator *translator, const char *node);
/* Whether this is a policy by which strictPolicy closes what has lost its waypoint. */
bool translator_is_waypoint_denial(const char *policy);

struct origin {
    struct object_ref object; /* An AuthorizationPolicy or a PeerAuthentication. */
    const char *field;        /* "spec.rules[2].from[0].source", "spec.portLevelMtls.9090.mode", or "spec". */
    bool trust_domains[2];    /* A match's principals, and its notPrincipals, were written as trust domains alone. */
};

/* A part of an Authorization resource, by its position at each level. -1 stops at the level above. */
struct policy_position {
    int rule;   /* On the wire, an index into `groups`, */
    int clause; /* then into `rules`, */
    int match;  /* then into `matches`. */
};

/* `policy` is a resource name, "<namespace>/<name>". Fails if there is no such part, and for the shared policy that
 * makes workloads strict, whose origin depends on the workload. */
bool translator_policy_origin(const struct translator *translator, const char *policy, struct policy_position position,
                              struct origin *ret);
/* The PeerAuthentication, and its field, by which this port of a workload refuses plaintext. Fails if it does not. */
bool translator_strict_origin(const struct translator *translator, const char *uid, uint16_t port, struct origin *ret);
