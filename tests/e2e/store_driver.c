/* Lets tests use kube/store.h as a role does. Takes the roles' flags, reads one JSON command from each line of stdin,
 * and prints one JSON line for each callback. store_driver.py is the other end. */
#include "cli/store_flags.h"
#include "kube/events.h"
#include "kube/lease.h"
#include "net/loop.h"

#include <stdio.h>
#include <unistd.h>

static struct {
    struct event_base *loop;
    struct store *store;
    struct event_recorder *recorder;
    struct lease *lease;
    struct buffer input;
} driver;

static void say(json_t *line)
{
    json_dumpf(line, stdout, JSON_COMPACT);
    json_decref(line);
    putchar('\n');
    fflush(stdout);
}

static void on_changed(void *context UNUSED, enum kind kind UNUSED, const json_t *object)
{
    say(json_pack("{s:s, s:s, s:O}", "event", "changed", "name", object_name(object), "object", object));
}

static void on_deleted(void *context UNUSED, struct object_ref ref, const char *uid UNUSED)
{
    say(json_pack("{s:s, s:s}", "event", "deleted", "name", ref.name));
}

static void on_synced(void *context UNUSED, enum kind kind UNUSED)
{
    say(json_pack("{s:s}", "event", "synced"));
}

static void on_settled(void *context UNUSED, uint64_t revision UNUSED)
{
    say(json_pack("{s:s}", "event", "settled"));
}

static void on_done(void *context UNUSED, const struct error *error, const json_t *object)
{
    say(error ? json_pack("{s:i, s:s}", "code", error->code, "error", error->text)
              : json_pack("{s:O}", "result", object));
}

static void on_reviewed(void *context, const struct error *error, const struct token_owner *owner)
{
    AUTO_JSON json_t *parts =
        error ? NULL : json_pack("[ssss]", owner->namespace, owner->service_account, owner->pod_name, owner->pod_uid);
    on_done(context, error, parts);
}

static void on_lead_changed(void *context UNUSED, bool leading)
{
    say(json_pack("{s:s}", "event", leading ? "leading" : "following"));
}

static void on_released(void *context UNUSED)
{
    lease_free(TAKE_PTR(driver.lease));
    say(json_pack("{s:s}", "event", "released"));
}

static bool start_call(const char *verb, struct object_ref ref, const json_t *command)
{
    struct store *store = driver.store;
    const json_t *body = JSON_AT(command, "body");
    const char *uid = JSON_TEXT(command, "uid");
    bool status = json_is_true(JSON_AT(command, "status"));
    if (text_equal(verb, "get"))
        store_get(store, ref, on_done, NULL);
    else if (text_equal(verb, "create"))
        store_create(store, ref.kind, body, on_done, NULL);
    else if (text_equal(verb, "update"))
        store_update(store, ref.kind, body, on_done, NULL);
    else if (text_equal(verb, "patch"))
        store_patch(store, ref, &(struct store_patch){body, status, uid}, on_done, NULL);
    else if (text_equal(verb, "apply"))
        store_apply(store, ref.kind, &(struct store_apply){body, "lateen-test"}, on_done, NULL);
    else if (text_equal(verb, "delete"))
        store_delete(store, ref, body, on_done, NULL);
    else if (text_equal(verb, "delete in foreground"))
        store_delete_in_foreground(store, ref, body, on_done, NULL);
    else if (text_equal(verb, "review"))
        store_review_token(store, slice_of_text(JSON_TEXT(command, "token")), "istio-ca", on_reviewed, NULL);
    else
        return false;
    return true;
}

static void obey(const json_t *command)
{
    const char *verb = JSON_TEXT(command, "verb");
    struct object_ref ref = {.namespace = JSON_TEXT(command, "namespace"), .name = JSON_TEXT(command, "name")};
    if (!kind_parse(JSON_TEXT(command, "kind"), &ref.kind))
        abort();
    if (text_equal(verb, "watch")) {
        const struct store_query query = {ref.kind, ref.namespace, JSON_TEXT(command, "fields"),
                                          JSON_TEXT(command, "labels"), json_is_true(JSON_AT(command, "background"))};
        store_watch(driver.store, &query, &(struct store_watcher){on_changed, on_deleted, .synced = on_synced});
    } else if (text_equal(verb, "post")) {
        const struct event_report report = {ref, JSON_TEXT(command, "uid"), EVENT_WARNING, "Tested",
                                            JSON_TEXT(command, "message")};
        event_recorder_post(driver.recorder, &report);
    } else if (text_equal(verb, "stand")) {
        const struct lease_options options = {ref.namespace, ref.name, JSON_TEXT(command, "identity"),
                                              (uint32_t)json_integer_value(JSON_AT(command, "seconds")),
                                              .changed = on_lead_changed};
        driver.lease = lease_new(driver.loop, driver.store, &options);
    } else if (text_equal(verb, "release")) {
        lease_release(driver.lease, on_released, NULL);
    } else if (text_equal(verb, "metrics")) {
        AUTO_BUFFER struct buffer text = {0};
        store_write_metrics(driver.store, &text);
        say(json_pack("{s:s}", "result", buffer_text(&text)));
    } else if (!start_call(verb, ref, command)) {
        abort();
    }
}

static void on_input(evutil_socket_t fd, short what UNUSED, void *context UNUSED)
{
    ssize_t got = read(fd, buffer_reserve(&driver.input, 64 * KIB), 64 * KIB);
    if (got <= 0) {
        loop_stop(driver.loop);
        return;
    }
    buffer_commit(&driver.input, (size_t)got);
    struct slice rest = buffer_slice(&driver.input), line;
    while (slice_take_until(&rest, '\n', &line)) {
        AUTO_JSON json_t *command = json_loadb((const char *)line.data, line.len, 0, NULL);
        obey(command);
    }
    buffer_drop_front(&driver.input, driver.input.len - rest.len);
}

static struct error *run(const struct store_choice *choice)
{
    AUTO(loop_free) struct event_base *loop = driver.loop = loop_new();
    TRY(store_open(loop, choice, &driver.store));
    store_on_settled(driver.store, on_settled, NULL);
    driver.recorder = event_recorder_new(driver.store, "lateen-test", "node1");
    struct event *input = must_allocate(event_new(loop, STDIN_FILENO, EV_READ | EV_PERSIST, on_input, NULL));
    event_add(input, NULL);
    loop_run(loop, NULL, NULL);
    event_free(input);
    lease_free(TAKE_PTR(driver.lease));
    event_recorder_free(TAKE_PTR(driver.recorder));
    store_free(TAKE_PTR(driver.store));
    buffer_done(&driver.input);
    return NULL;
}

int main(int argc, char **argv)
{
    struct store_choice choice = {0};
    const struct flag flags[] = {STORE_FLAGS(&choice), {0}};
    const struct usage usage = {.name = "store-driver", .description = "", .example = "", .flags = flags};
    struct arguments arguments;
    return command_parse(&usage, argc, argv, &arguments) ? command_failed(run(&choice)) : arguments.exit_code;
}
