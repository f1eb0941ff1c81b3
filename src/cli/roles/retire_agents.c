#include "cli/store_flags.h"

#include "base/clock.h"
#include "base/environment.h"
#include "cli/names.h"
#include "net/loop.h"

#include <stdio.h>

enum { ASK_AGAIN_MS = 500 };

struct retirement {
    struct event_base *loop;
    struct store *store;
    struct object_ref daemon_set;
    struct timer *next_request;
    bool deleted, gone;
    struct error *failure; /* Of the last request. */
};

static void on_answer(void *context, const struct error *error, const json_t *object UNUSED)
{
    struct retirement *retirement = context;
    retirement->deleted = retirement->deleted || !error;
    retirement->gone = error && error->code == ENOENT;
    error_free(retirement->failure);
    retirement->failure = error ? error_new(error->code, "%s", error->text) : NULL;
    if (retirement->gone || (error && error->code == EPERM))
        loop_stop(retirement->loop);
    else
        timer_start(retirement->next_request, ASK_AGAIN_MS);
}

static void send_request(void *context)
{
    struct retirement *retirement = context;
    if (retirement->deleted)
        store_get(retirement->store, retirement->daemon_set, on_answer, retirement);
    else
        store_delete_in_foreground(retirement->store, retirement->daemon_set, NULL, on_answer, retirement);
}

static void on_deadline(void *loop)
{
    loop_stop(loop);
}

static struct error *retire(const struct store_choice *choice, struct object_ref daemon_set, int64_t limit_ms)
{
    AUTO(loop_free) struct event_base *loop = loop_new();
    struct retirement retirement = {.loop = loop, .daemon_set = daemon_set};
    TRY(store_open(loop, choice, &retirement.store));
    struct timer *deadline = timer_new(loop, on_deadline, loop);
    retirement.next_request = timer_new(loop, send_request, &retirement);
    timer_start(deadline, limit_ms);
    send_request(&retirement);
    loop_run(loop, NULL, NULL);
    timer_free(retirement.next_request);
    timer_free(deadline);
    store_free(retirement.store);
    AUTO_ERROR struct error *failure = retirement.failure;
    if (retirement.gone)
        fputs("The agents have gone.\n", stderr);
    else if (retirement.deleted) /* A node that is down must not hold an uninstall up for ever. */
        command_warn("some agents have not ended; run `lateen-cni break-glass` on their nodes");
    else
        return failure ? TAKE_PTR(failure) : error_new(ETIMEDOUT, "the API server did not answer");
    return NULL;
}

int command_retire_agents(int argc, char **argv)
{
    struct store_choice store = {.is_for_command = true};
    struct object_ref daemon_set = {KIND_DAEMON_SET, DEFAULT_SYSTEM_NAMESPACE, AGENT_NAME};
    int64_t limit_ms = MINUTES(2);
    environment_text("POD_NAMESPACE", &daemon_set.namespace);
    const struct flag flags[] = {
        {"daemonset", 0, "NAME", "The agents' DaemonSet (default lateen-agent)", .text = &daemon_set.name},
        {"namespace", 'n', "NAME", "Its namespace (default $POD_NAMESPACE, or istio-system)",
         .text = &daemon_set.namespace},
        {"timeout", 0, "DURATION", "How long to wait for the agents (default 2m)", .duration_ms = &limit_ms},
        STORE_FLAGS(&store),
        {0},
    };
    const struct usage usage = {
        .name = "lateen retire-agents",
        .description = "Deletes the agents' DaemonSet, and waits while each agent releases its pods from the mesh and "
                       "cleans its node.\nIt is the first step of an uninstall; the Helm chart runs it by itself.",
        .example = "lateen retire-agents && kubectl delete -f lateen.yaml",
        .flags = flags,
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    return command_failed(retire(&store, daemon_set, limit_ms));
}
