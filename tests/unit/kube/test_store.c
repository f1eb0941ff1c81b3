/* The directory store from both sides: a handle that writes as another process would, and a store on a loop. */
#include "support.h"

#include "base/clock.h"
#include "kube/directory.h"
#include "kube/directory/files.h"
#include "kube/store.h"
#include "net/loop.h"

#include <sys/wait.h>
#include <unistd.h>

#define POD(name) ((struct object_ref){KIND_POD, "shop", name})

static struct {
    struct event_base *loop;
    struct directory *directory;
    struct store *store;
    struct store_watch *watch;
    struct buffer events;
    json_t *result;
    int code; /* Of the last call: 0, an errno value, or -1 before it ends. */
} test;

static void on_changed(void *context UNUSED, enum kind kind UNUSED, const json_t *object)
{
    buffer_printf(&test.events, "+%s ", object_name(object));
    if (text_equal(object_name(object), "cancel"))
        store_watch_cancel(test.watch);
}

static void on_deleted(void *context UNUSED, struct object_ref ref, const char *uid)
{
    assert_int_equal(strlen(uid), 36);
    buffer_printf(&test.events, "-%s ", ref.name);
}

static void on_synced(void *context UNUSED, enum kind kind UNUSED)
{
    buffer_add_text(&test.events, "synced ");
}

static void on_settled(void *context UNUSED, uint64_t revision)
{
    buffer_printf(&test.events, "@%d", (int)revision);
}

static void on_done(void *context UNUSED, const struct error *error, const json_t *object)
{
    test.code = error ? error->code : 0;
    json_decref(test.result);
    test.result = json_deep_copy(object);
}

static void on_reviewed(void *context, const struct error *error, const struct token_owner *owner)
{
    AUTO_JSON json_t *parts =
        error ? NULL : json_pack("[sss]", owner->namespace, owner->service_account, owner->pod_name);
    on_done(context, error, parts);
}

static int open_store(void **state)
{
    assert_return_code(enter_empty_directory(state), errno);
    alarm(60);
    test.loop = loop_new();
    assert_ok(directory_open("store", DIRECTORY_CREATE, &test.directory));
    assert_ok(store_open_directory(test.loop, "store", &test.store));
    return 0;
}

static int close_store(void **state)
{
    store_free(test.store);
    directory_free(test.directory);
    loop_free(test.loop);
    buffer_done(&test.events);
    json_decref(TAKE_PTR(test.result));
    return leave_empty_directory(state);
}

static json_t *pod_on(const char *name, const char *node)
{
    return yaml("{metadata: {name: %s, namespace: shop}, spec: {nodeName: %s, containers: [name: c]}}", name, node);
}

static void put_pod(const char *name, const char *node)
{
    AUTO_JSON json_t *pod = pod_on(name, node);
    assert_ok(directory_put(test.directory, KIND_POD, pod));
}

static void watch_node1(void)
{
    struct store_watcher watcher = {on_changed, on_deleted, on_synced, .context = NULL};
    test.watch =
        store_watch(test.store, &(struct store_query){KIND_POD, "shop", .fields = "spec.nodeName=node1"}, &watcher);
    store_on_settled(test.store, on_settled, NULL);
}

static void expect_events(const char *expected)
{
    while (!strchr(buffer_text(&test.events), '@'))
        event_base_loop(test.loop, EVLOOP_ONCE);
    assert_string_equal(buffer_text(&test.events), expected);
    buffer_truncate(&test.events, 0);
}

static int outcome(const struct store_call *call UNUSED)
{
    for (test.code = -1; test.code < 0;)
        event_base_loop(test.loop, EVLOOP_ONCE);
    return test.code;
}

static int patch_pod(const char *name, const char *merge_yaml, bool status, const char *uid)
{
    AUTO_JSON json_t *merge = yaml("%s", merge_yaml);
    return outcome(store_patch(test.store, POD(name), &(struct store_patch){merge, status, uid}, on_done, NULL));
}

TEST(test_a_watch_lists_and_then_follows)
{
    put_pod("a", "node1");
    put_pod("b", "node2");
    watch_node1();
    expect_events("+a synced @2");
    put_pod("b", "node1");
    put_pod("b", "node1");
    expect_events("+b @3");
    put_pod("a", "node2");
    expect_events("-a @4");
    put_pod("c", "node2");
    expect_events("@5");
    assert_ok(directory_begin(test.directory));
    assert_ok(directory_delete(test.directory, POD("b")));
    put_pod("b", "node1");
    put_pod("cancel", "node1");
    put_pod("unseen", "node1");
    assert_ok(directory_commit(test.directory, NULL));
    expect_events("-b +b +cancel @6");
}

TEST(test_a_watch_that_falls_behind_lists_again)
{
    put_pod("deleted", "node1");
    put_pod("broken", "node1");
    put_pod("same", "node1");
    watch_node1();
    expect_events("+broken +deleted +same synced @3");
    assert_ok(directory_delete(test.directory, POD("deleted")));
    put_pod("new", "node1");
    write_text("store/pods/shop/broken", "{");
    for (int i = 0; i < FILES_KEPT_REVISIONS; i++)
        put_pod("busy", i % 2 ? "node2" : "node3");
    expect_events("+new -deleted @261");
    assert_int_equal(outcome(store_get(test.store, POD("broken"), on_done, NULL)), EBADMSG);
    put_pod("broken", "node1");
    expect_events("-broken +broken @262");
}

TEST(test_a_commit_that_was_cut_short_is_completed)
{
    put_pod("a", "node1");
    put_pod("b", "node1");
    write_text("store/revision", "1");
    assert_return_code(unlink("store/pods/shop/b"), errno);
    watch_node1();
    expect_events("+a +b synced @2");
}

TEST(test_calls_behave_as_on_the_api_server)
{
    AUTO_JSON json_t *pod = pod_on("a", "node1"), *invalid = pod_on("A", "node1");
    assert_int_equal(outcome(store_update(test.store, KIND_POD, pod, on_done, NULL)), ENOENT);
    assert_int_equal(outcome(store_create(test.store, KIND_POD, invalid, on_done, NULL)), EINVAL);
    assert_int_equal(outcome(store_create(test.store, KIND_POD, pod, on_done, NULL)), 0);
    AUTO_JSON json_t *first = json_incref(test.result);
    assert_int_equal(outcome(store_create(test.store, KIND_POD, pod, on_done, NULL)), EEXIST);

    assert_int_equal(patch_pod("a", "{status: {phase: Running}, spec: {nodeName: x}}", true, object_uid(first)), 0);
    assert_int_equal(patch_pod("a", "{status: null, spec: {hostname: h}}", false, NULL), 0);
    assert_json(JSON_AT(test.result, "spec"), "{nodeName: node1, hostname: h, containers: [name: c]}");
    assert_json(JSON_AT(test.result, "metadata", "generation"), "2");
    assert_int_equal(patch_pod("a", "{}", false, "another"), ESTALE);
    assert_int_equal(patch_pod("a", "metadata: {name: b}", false, NULL), EINVAL);
    assert_int_equal(outcome(store_update(test.store, KIND_POD, first, on_done, NULL)), ESTALE);
    assert_int_equal(outcome(store_update(test.store, KIND_POD, pod, on_done, NULL)), 0);
    assert_json(JSON_AT(test.result, "status"), "phase: Running");

    assert_int_equal(outcome(store_get(test.store, POD("../shop/a"), on_done, NULL)), ENOENT);
    assert_int_equal(outcome(store_delete(test.store, POD("a"), first, on_done, NULL)), ESTALE);
    assert_int_equal(outcome(store_get(test.store, POD("a"), on_done, NULL)), 0);
    assert_int_equal(outcome(store_delete(test.store, POD("a"), test.result, on_done, NULL)), 0);
    assert_int_equal(outcome(store_get(test.store, POD("a"), on_done, NULL)), ENOENT);
}

static struct error *note_name(void *context UNUSED, enum kind kind, json_t *object)
{
    on_changed(NULL, kind, object);
    return NULL;
}

TEST(test_an_open_batch_delays_writes_but_not_reads)
{
    put_pod("a", "node1");
    put_pod("c", "node1");
    assert_ok(directory_begin(test.directory));
    assert_ok(directory_delete(test.directory, POD("a")));
    put_pod("b", "node1");
    assert_ok(directory_list(test.directory, KIND_POD, NULL, note_name, NULL));
    assert_string_equal(buffer_text(&test.events), "+b +c ");

    const struct store_call *deletion = store_delete(test.store, POD("b"), NULL, on_done, NULL);
    store_call_cancel(store_get(test.store, POD("b"), on_done, NULL));
    assert_int_equal(outcome(store_get(test.store, POD("a"), on_done, NULL)), 0);
    directory_abandon(test.directory);
    assert_int_equal(outcome(deletion), ENOENT);
}

TEST(test_apply_keeps_what_others_wrote)
{
    AUTO_JSON json_t *first = pod_on("a", "node1"), *second = pod_on("a", "null"), *stored = NULL;
    json_object_update_new(JSON_AT(first, "metadata"), yaml("{labels: {mine: x}, annotations: {mine: x}}"));
    assert_ok(directory_apply(test.directory, KIND_POD, first));
    assert_int_equal(patch_pod("a", "{metadata: {annotations: {theirs: x}}, status: {phase: Running}}", true, NULL), 0);
    assert_ok(directory_apply(test.directory, KIND_POD, second));
    assert_ok(directory_apply(test.directory, KIND_POD, second));
    assert_ok(directory_get(test.directory, POD("a"), &stored));
    assert_string_equal(object_annotation(stored, "theirs"), "x");
    assert_string_equal(object_annotation(stored, "mine"), "");
    assert_null(JSON_AT(stored, "metadata", "labels"));
    assert_json(JSON_AT(stored, "spec"), "containers: [name: c]");
    assert_json(JSON_AT(stored, "status"), "phase: Running");
    assert_json(JSON_AT(stored, "metadata", "resourceVersion"), "'3'");
}

TEST(test_processes_lose_none_of_each_others_writes)
{
    enum { WRITERS = 3, WRITES = 20 };
    put_pod("a", "node1");
    for (int writer = 0; writer < WRITERS; writer++) {
        if (fork() != 0)
            continue;
        for (int i = 0; i < WRITES; i++) {
            if (directory_patch(test.directory, POD("a"), yaml("metadata: {labels: {k%d-%d: x}}", writer, i)))
                _exit(1);
        }
        _exit(0);
    }
    for (int status; wait(&status) > 0;)
        assert_int_equal(status, 0);
    assert_int_equal(outcome(store_get(test.store, POD("a"), on_done, NULL)), 0);
    assert_int_equal(json_object_size(JSON_AT(test.result, "metadata", "labels")), WRITERS * WRITES);
}

static int review(const char *token, const char *audience)
{
    return outcome(store_review_token(test.store, slice_of_text(token), audience, on_reviewed, NULL));
}

TEST(test_a_token_is_bound_to_its_pod_its_audience_and_its_time)
{
    AUTO_FREE char *token = NULL, *expired = NULL;
    put_pod("a", "node1");
    assert_fails(directory_issue_token(test.directory, "shop", "a", "ca", HOURS(1), &token),
                 "ServiceAccount shop/default does not exist");
    AUTO_JSON json_t *account = object_new((struct object_ref){KIND_SERVICE_ACCOUNT, "shop", "default"});
    assert_ok(directory_put(test.directory, KIND_SERVICE_ACCOUNT, account));
    assert_ok(directory_issue_token(test.directory, "shop", "a", "ca", HOURS(1), &token));
    assert_ok(directory_issue_token(test.directory, "shop", "a", "ca", -HOURS(1), &expired));
    assert_int_equal(review(token, "ca"), 0);
    assert_json(test.result, "[shop, default, a]");
    assert_int_equal(review(token, "other"), EACCES);
    assert_int_equal(review(expired, "ca"), EACCES);
    assert_int_equal(review("", "ca"), EACCES);
    for (char *digit = token; *digit; digit++) {
        char original = *digit;
        *digit = original == '2' ? '3' : '2';
        assert_int_equal(review(token, "ca"), EACCES);
        *digit = original;
    }
    assert_ok(directory_delete(test.directory, POD("a")));
    put_pod("a", "node1");
    assert_int_equal(review(token, "ca"), EACCES);
}

#define STORE_TEST(name) cmocka_unit_test_setup_teardown(name, open_store, close_store)

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(test_a_watch_lists_and_then_follows),
        STORE_TEST(test_a_watch_that_falls_behind_lists_again),
        STORE_TEST(test_a_commit_that_was_cut_short_is_completed),
        STORE_TEST(test_calls_behave_as_on_the_api_server),
        STORE_TEST(test_an_open_batch_delays_writes_but_not_reads),
        STORE_TEST(test_apply_keeps_what_others_wrote),
        STORE_TEST(test_processes_lose_none_of_each_others_writes),
        STORE_TEST(test_a_token_is_bound_to_its_pod_its_audience_and_its_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
