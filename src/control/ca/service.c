#include "control/ca/service.h"

#include "base/arena.h"
#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"
#include "base/message.h"
#include "control/ca/entitlement.h"
#include "control/quota.h"
#include "mesh/struct_codec.h"
#include "net/loop.h"
#include "proto/ca.pb-c.h"

#include <inttypes.h>

enum {
    /* A node can hear of its new pod before we do. Waiting for it beats a refusal and the proxy's back-off. */
    NEW_POD_WAIT_MS = SECONDS(1),
    MAX_COMMON_NAME_LEN = 64,
};

/* A node proxy that starts asks for the identities of all its pods at once. */
static const struct quota_limits call_limits = {
    .total = 8192, .for_each_pod = 512, .for_each_namespace = 1024, .for_all_namespaces = 4096};

struct ca_service {
    struct event_base *loop;
    const struct control_settings *settings;
    const struct keeper *keeper;
    const struct translator *translator;
    struct list waiting;
    struct quota quota;
    struct ca_counters counters;
};

struct signing {
    struct list waiting_link;
    struct ca_service *service;
    struct grpc_call *call;
    struct quota_share share;
    struct arena arena;
    struct token_owner caller;
    X509_REQ *csr;
    const char *wanted_identity;
    int64_t lifetime_ms;
    struct timer *patience;
};

static void signing_free(struct signing *signing)
{
    list_remove(&signing->waiting_link);
    quota_give_back(&signing->share);
    timer_free(signing->patience);
    X509_REQ_free(signing->csr);
    arena_done(&signing->arena);
    free(signing);
}

/* Frees `error`, which is NULL after a reply. */
static void finish(struct signing *signing, enum grpc_code code, struct error *error)
{
    if (error) {
        signing->service->counters.refused++;
        log_warn("ca", "refused a certificate to %s/%s: %s", signing->caller.namespace, signing->caller.service_account,
                 error->text);
    }
    grpc_call_finish(signing->call, error ? code : GRPC_OK, error ? error->text : "");
    error_free(error);
    signing_free(signing);
}

static void send_chain(struct grpc_call *call, const X509 *leaf, const struct authority *authority)
{
    AUTO_BUFFER struct buffer leaf_pem = {0};
    x509_add_pem(&leaf_pem, leaf);
    AUTO_VECTOR VECTOR(char *) chain = {0};
    VECTOR_PUSH(&chain, (char *)leaf_pem.data);
    VECTOR_FOR_EACH (pem, &authority->chain_pems)
        VECTOR_PUSH(&chain, *pem);
    VECTOR_PUSH(&chain, authority->roots_pem);

    Ca__Response response = CA__RESPONSE__INIT;
    response.cert_chain = chain.items;
    response.n_cert_chain = chain.len;
    AUTO_BUFFER struct buffer packed = {0};
    message_add_packed(&packed, &response.base);
    grpc_call_send(call, buffer_slice(&packed));
}

/* Of the signing request, only the key is used, and whether it has a common name. */
static struct error *issue(struct signing *signing, const char *identity)
{
    const struct authority *authority = keeper_authority(signing->service->keeper);
    bool wants_name = X509_NAME_get_index_by_NID(X509_REQ_get_subject_name(signing->csr), NID_commonName, -1) >= 0;
    const struct x509_profile profile = {
        .uri = identity,
        .common_name = wants_name && strlen(identity) <= MAX_COMMON_NAME_LEN ? identity : NULL,
    };
    AUTO(X509_free) X509 *leaf = NULL;
    TRY(authority_issue(authority, profile, X509_REQ_get0_pubkey(signing->csr), clock_wall_ms(), signing->lifetime_ms,
                        &leaf));
    send_chain(signing->call, leaf, authority);
    signing->service->counters.issued++;
    log_debug("ca", "certified %s for %s/%s", identity, signing->caller.namespace, signing->caller.service_account);
    return NULL;
}

static void decide(struct signing *signing)
{
    const struct ca_service *service = signing->service;
    AUTO_FREE char *identity = NULL;
    struct error *error = entitlement_check(service->settings, service->translator, &signing->caller,
                                            signing->wanted_identity, &identity);
    if (!error)
        finish(signing, GRPC_INTERNAL, issue(signing, identity));
    else if (error->code == ENOENT && timer_is_running(signing->patience))
        error_free(error);
    else
        finish(signing, GRPC_UNAUTHENTICATED, error);
}

static void on_patience_over(void *context)
{
    decide(context);
}

static struct error *read_fields(struct signing *signing, const Ca__Request *request)
{
    const struct control_settings *settings = signing->service->settings;
    if (request->validity_seconds > settings->max_certificate_ms / 1000)
        return error_new(EINVAL, "a lifetime of %" PRId64 " s is over the limit of %" PRId64 " s",
                         request->validity_seconds, settings->max_certificate_ms / 1000);
    signing->lifetime_ms =
        request->validity_seconds > 0 ? SECONDS(request->validity_seconds) : settings->default_certificate_ms;

    AUTO_JSON json_t *metadata = NULL;
    TRY(error_wrap(struct_decode(message_slice(request->metadata), &metadata), "metadata"));
    const json_t *wanted = JSON_AT(metadata, "ImpersonatedIdentity");
    if (wanted && !json_is_string(wanted))
        return error_new(EINVAL, "metadata: ImpersonatedIdentity is not a string");
    if (json_string_length(wanted) > 0)
        signing->wanted_identity = arena_dup(&signing->arena, slice_of_text(json_text(wanted)));
    return error_wrap(x509_request_parse(slice_of_text(request->csr), &signing->csr), "csr");
}

static void on_message(void *context, struct slice message)
{
    struct signing *signing = context;
    Ca__Request *request = ca__request__unpack(NULL, message.len, message.data);
    struct error *error = request ? read_fields(signing, request) : error_new(EINVAL, "not an IstioCertificateRequest");
    if (request)
        ca__request__free_unpacked(request, NULL);
    if (error) {
        finish(signing, GRPC_INVALID_ARGUMENT, error);
        return;
    }
    grpc_call_set_paused(signing->call, true); /* One request is all that is read. */
    list_append(&signing->service->waiting, &signing->waiting_link);
    timer_start(signing->patience, NEW_POD_WAIT_MS);
    decide(signing);
}

static void on_client_finished(void *context)
{
    finish(context, GRPC_INVALID_ARGUMENT, error_new(EINVAL, "the call has no request"));
}

static void on_end(void *context, const struct grpc_status *status UNUSED)
{
    signing_free(context);
}

void ca_service_admit(void *service, struct grpc_call *call, const struct token_owner *caller)
{
    static const struct grpc_handler handler = {
        .on_message = on_message, .on_client_finished = on_client_finished, .on_end = on_end};
    struct signing *signing = NEW(struct signing);
    signing->service = service;
    signing->call = call;
    signing->caller = (struct token_owner){
        .namespace = arena_dup(&signing->arena, slice_of_text(caller->namespace)),
        .service_account = arena_dup(&signing->arena, slice_of_text(caller->service_account)),
        .pod_name = arena_dup(&signing->arena, slice_of_text(caller->pod_name)),
        .pod_uid = arena_dup(&signing->arena, slice_of_text(caller->pod_uid)),
    };
    signing->patience = timer_new(signing->service->loop, on_patience_over, signing);
    list_init(&signing->waiting_link);
    grpc_call_attach(call, &handler, signing);
    struct error *error = quota_take(&signing->service->quota, caller, &signing->share);
    if (error)
        finish(signing, GRPC_RESOURCE_EXHAUSTED, error);
}

void ca_service_pods_changed(struct ca_service *service, const struct translator *translator)
{
    service->translator = translator;
    LIST_FOR_EACH (struct signing, signing, &service->waiting, waiting_link)
        decide(signing);
}

struct ca_service *ca_service_new(struct event_base *loop, const struct control_settings *settings,
                                  const struct keeper *keeper)
{
    struct ca_service *service = NEW(struct ca_service);
    *service = (struct ca_service){
        .loop = loop, .settings = settings, .keeper = keeper, .quota = {.settings = settings, .limits = call_limits}};
    list_init(&service->waiting);
    return service;
}

void ca_service_free(struct ca_service *service)
{
    free(service);
}

struct ca_counters ca_service_counters(const struct ca_service *service)
{
    return service->counters;
}
