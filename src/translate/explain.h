/* What a translator can say about its policies: where each part came from, and what does not do what it appears to.
 * Ask after a flush. All strings are borrowed until the translator next changes. */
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
/* Of all policies, sorted by kind, namespace and name. */
void translator_all_notices(const struct translator *translator, notice_fn *visit, void *context);
/* Of the policies that cover a pod, or would if they were enforced. */
void translator_pod_notices(const struct translator *translator, const char *namespace, const char *name,
                            notice_fn *visit, void *context);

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
/* The PeerAuthentication, and its field, by which this port of a pod refuses plaintext. Fails if it does not. */
bool translator_strict_origin(const struct translator *translator, const char *namespace, const char *name,
                              uint16_t port, struct origin *ret);
