#include "sandbox/supervisor/replica.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "sandbox/location.h"
#include "sandbox/mounts.h"
#include "sandbox/plan/layout.h"

#include <fcntl.h>

#define PROXY_ACCOUNT "lateen-proxy"
#define CONTROL_ADDRESS "istiod." SYSTEM_NAMESPACE ".svc:15012"

static const struct {
    const char *name;
    uint32_t first_host; /* Zero for the node's network. */
    uint16_t ready_port;
    const char *ready_path;
} kinds[] = {
    [ROLE_CONTROL] = {"control", LAYOUT_FIRST_CONTROL_HOST, 8080, "/ready"},
    [ROLE_AGENT] = {"agent", 0, 8000, "/readyz"},
    [ROLE_PROXY] = {"proxy", LAYOUT_FIRST_PROXY_HOST, 15021, "/healthz/ready"},
};

const char *role_kind_name(enum role_kind kind)
{
    return kinds[kind].name;
}

bool role_kind_parse(const char *name, enum role_kind *ret)
{
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        if (text_equal(name, kinds[i].name)) {
            *ret = (enum role_kind)i;
            return true;
        }
    }
    return false;
}

static struct object_ref pod_ref(const struct replica *replica)
{
    return (struct object_ref){KIND_POD, SYSTEM_NAMESPACE, replica->name};
}

void replica_free(struct replica *replica)
{
    if (!replica)
        return;
    process_abandon(&replica->process);
    probe_done(&replica->probe);
    cluster_remove_pod(replica->cluster, replica->host);
    if (replica->kind == ROLE_PROXY)
        error_free(directory_delete(replica->cluster->store, pod_ref(replica)));
    free(replica->name);
    free(replica->binary);
    free(replica->token);
    free(replica);
}
DEFINE_AUTO(struct replica *, replica_free)

struct error *replica_new(struct cluster *cluster, enum role_kind kind, struct node *node, uint32_t generation,
                          const char *binary, struct replica **ret)
{
    AUTO(replica_free) struct replica *replica = NEW(struct replica);
    *replica = (struct replica){
        .cluster = cluster,
        .kind = kind,
        .name = xasprintf("lateen-%s-%s-%05u", kinds[kind].name, node->name, generation),
        .binary = xstrdup(binary),
    };
    uint32_t number = kinds[kind].first_host ? kinds[kind].first_host + generation % LAYOUT_HOSTS_PER_ROLE : 0;
    TRY(cluster_add_pod(cluster, node, number, SYSTEM_NAMESPACE, replica->name, &replica->host));
    *ret = TAKE_PTR(replica);
    return NULL;
}

static struct error *read_root(struct cluster *cluster, json_t **ret_config_map)
{
    struct object_ref ref = {KIND_CONFIG_MAP, SYSTEM_NAMESPACE, "istio-ca-root-cert"};
    return directory_get(cluster->store, ref, ret_config_map);
}

bool replica_root_exists(struct cluster *cluster)
{
    AUTO_JSON json_t *root = NULL;
    error_free(read_root(cluster, &root));
    return root != NULL;
}

static struct error *write_secret(const struct replica *replica, const char *volume, const char *name, const char *text)
{
    AUTO_FREE char *directory = xasprintf("%s/run/secrets/%s", replica->host->directory, volume);
    AUTO_FREE char *path = xasprintf("%s/%s", directory, name);
    TRY(file_make_directories(directory, 0755));
    return file_replace(path, slice_of_text(text), 0600, FILE_VOLATILE);
}

/* Takes the reference to `spec`, which may be NULL. */
static struct error *store_if_missing(struct directory *store, struct object_ref ref, json_t *spec)
{
    AUTO_JSON json_t *object = object_new(ref), *stored = NULL;
    if (spec)
        json_object_set_new(object, "spec", spec);
    error_free(directory_get(store, ref, &stored));
    return stored ? NULL : directory_put(store, ref.kind, object);
}

/* The token is bound to a Pod, which is how the CA learns the proxy's node. That Pod shows no address, and so does
 * not appear among the user's workloads. */
struct error *replica_renew_credentials(struct replica *replica)
{
    if (replica->kind != ROLE_PROXY)
        return NULL;
    struct directory *store = replica->cluster->store;
    TRY(store_if_missing(store, (struct object_ref){KIND_SERVICE_ACCOUNT, SYSTEM_NAMESPACE, PROXY_ACCOUNT}, NULL));
    TRY(store_if_missing(store, pod_ref(replica),
                         json_pack("{ss ss s[{ss ss}]}", "nodeName", replica->host->node->name, "serviceAccountName",
                                   PROXY_ACCOUNT, "containers", "name", "istio-proxy", "image", "lateen")));
    AUTO_FREE char *token = NULL;
    TRY(directory_issue_token(store, SYSTEM_NAMESPACE, replica->name, "istio-ca", HOURS(12), &token));
    TRY(write_secret(replica, "tokens", "istio-token", token));
    free(replica->token);
    replica->token = TAKE_PTR(token);
    AUTO_JSON json_t *root = NULL;
    TRY(read_root(replica->cluster, &root));
    return write_secret(replica, "istio", "root-cert.pem", JSON_TEXT(root, "data", "root-cert.pem"));
}

/* Each role finds its sockets and secrets where it would in a cluster. */
static struct error *enter_pod(const void *context)
{
    const struct replica *replica = context;
    const struct host *node = replica->host->node->host;
    AUTO_FREE char *run = xasprintf("%s/run", (replica->kind == ROLE_AGENT ? node : replica->host)->directory);
    TRY(host_join(replica->host));
    TRY(mounts_isolate());
    TRY(mounts_use_names(replica->host->directory));
    TRY(mounts_bind(run, "/var/run"));
    if (replica->kind != ROLE_PROXY)
        return NULL;
    AUTO_FREE char *sockets = xasprintf("%s/run/ztunnel", node->directory);
    TRY(file_make_directories("/var/run/ztunnel", 0755));
    return mounts_bind(sockets, "/var/run/ztunnel");
}

static void list_variables(const struct replica *replica, struct text_list *out)
{
    VECTOR_PUSH(out, xasprintf("POD_NAME=%s", replica->name));
    VECTOR_PUSH(out, xstrdup("POD_NAMESPACE=" SYSTEM_NAMESPACE));
    VECTOR_PUSH(out, xasprintf("NODE_NAME=%s", replica->host->node->name));
    if (replica->kind != ROLE_PROXY)
        return;
    struct ip_addr ip = host_ip(replica->host, AF_INET);
    VECTOR_PUSH(out, xasprintf("INSTANCE_IP=%s", ip_addr_to_text(&ip).text));
    text_list_add_fields(out,
                         SLICE_LITERAL("SERVICE_ACCOUNT=" PROXY_ACCOUNT " XDS_ADDRESS=" CONTROL_ADDRESS
                                       " CA_ADDRESS=" CONTROL_ADDRESS " ISTIO_META_CLUSTER_ID=Kubernetes"
                                       " INPOD_ENABLED=true"),
                         ' ');
    if (!getenv("TERMINATION_GRACE_PERIOD_SECONDS"))
        VECTOR_PUSH(out, xasprintf("TERMINATION_GRACE_PERIOD_SECONDS=%d", REPLICA_GRACE_SECONDS));
}

char *replica_log_path(const struct replica *replica)
{
    return sandbox_log_path(replica->cluster->directory, kinds[replica->kind].name,
                            replica->kind == ROLE_CONTROL ? NULL : replica->host->node->name);
}

struct error *replica_start(struct replica *replica)
{
    replica->ready = false;
    probe_done(&replica->probe);
    TRY(replica_renew_credentials(replica));
    AUTO_FREE char *log_path = replica_log_path(replica);
    AUTO_CLOSE int log = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log < 0)
        return error_from_errno(errno, "open %s", log_path);
    AUTO_TEXT_LIST struct text_list variables = {0};
    list_variables(replica, &variables);
    AUTO_FREE char *store = xasprintf("%s/" SANDBOX_STORE, replica->cluster->directory);
    const char *const as_ztunnel[] = {replica->binary, "proxy", "ztunnel", NULL};
    const char *const on_store[] = {replica->binary, kinds[replica->kind].name, "--store", store, NULL};
    const struct program program = {
        .argv = replica->kind == ROLE_PROXY ? as_ztunnel : on_store,
        .variables = &variables,
        .input_fd = STDIN_FILENO,
        .output_fd = log,
        .error_fd = log,
        .prepare = enter_pod,
        .context = replica,
    };
    TRY(process_start(&replica->cluster->processes, &program, &replica->process));
    log_info("sandbox", "started %s as process %d", replica->name, replica->process.outer_pid);
    return NULL;
}

void replica_poll_readiness(struct replica *replica)
{
    struct ip_port server = ip_port_of(host_ip(replica->host, AF_INET), kinds[replica->kind].ready_port);
    if (!replica->ready &&
        probe_poll(&replica->probe, replica->cluster->loop, server, kinds[replica->kind].ready_path, NULL)) {
        replica->ready = replica->was_ready = true;
        log_info("sandbox", "%s is ready", replica->name);
    }
}
