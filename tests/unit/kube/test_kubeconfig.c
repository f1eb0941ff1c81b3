#include "support.h"

#include "base/file.h"
#include "kube/api/access/access.h"

#define EXEC "apiVersion: client.authentication.k8s.io/v1"

static struct api_access found;

static int set_up(void **state)
{
    if (getenv("CMOCKA_MESSAGE_OUTPUT")) /* The test runner asks for TAP, and cmocka looks again for each line. */
        cmocka_set_message_output(CM_OUTPUT_TAP);
    clearenv();
    return enter_empty_directory(state);
}

static int tear_down(void **state)
{
    api_access_done(&found);
    return leave_empty_directory(state);
}

static struct error *find(const char *kubeconfig, const char *context)
{
    api_access_done(&found);
    return api_access_find(&found, kubeconfig, context, "account");
}

/* The cluster is on line 3, and the user on line 4. */
static void write_config(const char *path, const char *cluster, const char *user)
{
    AUTO_FREE char *text = xasprintf("current-context: x\n"
                                     "contexts: [{name: x, context: {cluster: c, user: u}}]\n"
                                     "clusters: [{name: c, cluster: {%s}}]\n"
                                     "users: [{name: u, user: {%s}}]\n",
                                     cluster, user);
    write_text(path, text);
}

TEST(test_the_first_file_to_define_a_name_wins_whole)
{
    assert_ok(file_make_directories("work", 0700));
    write_text("empty", "");
    write_text("first", "{clusters: [{name: c, cluster: {server: first}}], current-context: '', users: null}");
    write_config("work/second", "server: second, tls-server-name: second", "tokenFile: token");
    write_text("third", "{current-context: z, contexts: [{name: z, context: {cluster: c}}]}");
    setenv("KUBECONFIG", "missing::empty:first:work/second:third", true);
    assert_ok(find(NULL, NULL));
    assert_string_equal(found.server.host, "first");
    assert_null(found.expected_host);
    assert_string_equal(found.token.file, "work/token");
    assert_string_equal(found.origin, "context \"x\" of work/second");

    assert_ok(find(NULL, "z"));
    assert_null(found.token.file);
    assert_fails(find(NULL, "prod"), "there is no context \"prod\"; --context takes \"x\", \"z\"");
    assert_fails(find("first", NULL), "first: there is no current-context");
}

TEST(test_the_order_of_the_search)
{
    setenv("HOME", ".", true);
    assert_fails(find(NULL, NULL), "found no cluster");
    setenv("KUBERNETES_SERVICE_HOST", "fd00::1", true);
    setenv("KUBERNETES_SERVICE_PORT", "6443", true);
    assert_fails(find(NULL, NULL), "automountServiceAccountToken");
    assert_ok(file_make_directories("account", 0700));
    write_text("account/token", "t");
    assert_ok(find(NULL, NULL));
    assert_string_equal(found.server.host, "fd00::1");
    assert_int_equal(found.server.port, 6443);
    assert_string_equal(found.roots.file, "account/ca.crt");
    assert_fails(find(NULL, "x"), "found no cluster");

    assert_ok(file_make_directories(".kube", 0700));
    write_config(".kube/config", "server: home", "");
    assert_ok(find(NULL, NULL));
    assert_string_equal(found.server.host, "home");
    setenv("KUBECONFIG", "listed", true);
    assert_fails(find(NULL, NULL), "KUBECONFIG=listed names no file");
    write_config("listed", "server: listed", "");
    assert_ok(find(NULL, NULL));
    assert_string_equal(found.server.host, "listed");
    assert_fails(find("given", NULL), "given: No such file");
    write_config("given", "server: given", "");
    assert_ok(find("given", NULL));
    assert_string_equal(found.server.host, "given");
}

TEST(test_the_choice_of_proxy)
{
    write_config("config", "server: api.test", "");
    setenv("https_proxy", "lower", true);
    assert_ok(find("config", NULL));
    assert_string_equal(found.proxy.host, "lower");
    setenv("HTTPS_PROXY", "socks5://upper", true);
    assert_fails(find("config", NULL), "HTTPS_PROXY: must start with http://");
    setenv("no_proxy", "test", true);
    assert_ok(find("config", NULL));
    assert_null(found.proxy.host);
    write_config("config", "server: api.test, proxy-url: 'http://own'", "");
    assert_ok(find("config", NULL));
    assert_string_equal(found.proxy.host, "own");
}

TEST(test_users)
{
    write_config("./config", "server: a", "exec: {" EXEC ", command: aws, args: [eks, ''], env: null}");
    assert_ok(find("./config", NULL));
    assert_int_equal(found.exec.arguments.len, 3);
    assert_string_equal(found.exec.arguments.items[0], "aws");
    write_config("config", "server: a", "token: t, exec: {" EXEC ", command: aws}");
    assert_ok(find("config", NULL));
    assert_int_equal(found.exec.arguments.len, 0);
    write_config("config", "server: a", "auth-provider: {name: oidc, config: {id-token: t}}");
    assert_ok(find("config", NULL));
    assert_string_equal(found.token.text, "t");
    write_config("config", "server: a", "username: ann, password: x");
    assert_ok(find("config", NULL));
    assert_string_equal(found.headers.items[0].value, "Basic YW5uOng=");
}

TEST(test_mistakes_are_placed)
{
    static const struct {
        const char *cluster, *user, *complaint;
    } cases[] = {
        {"", "", "config:3: server: is required"},
        {"server: 'http://a'", "", "config:3: server: must start with https://"},
        {"server: a, insecure-skip-tls-verify: 'true'", "", "must be true or false"},
        {"server: a, insecure-skip-tls-verify: true, certificate-authority: ca", "", "cannot be used together"},
        {"server: a, certificate-authority-data: DATA+OMITTED", "", "must be a PEM file in base64"},
        {"server: a, certificate-authority-data: LS0tLS1CRUdJTg==", "", "config:3: certificate-authority-data: "},
        {"server: a", "token: 12345", "config:4: token: must be a string"},
        {"server: a", "client-certificate: a", "client-key: is required"},
        {"server: a", "client-key: a, client-key-data: YQ==", "cannot be used together with client-key"},
        {"server: a", "token: t, username: ann", "cannot be used together"},
        {"server: a", "auth-provider: {name: gcp}", "use an exec plugin"},
        {"server: a", "as: \"ann\\r\\nx: y\"", "config:4: as: "},
        {"server: a", "exec: {command: a}", "apiVersion: must be"},
        {"server: a", "exec: {" EXEC "}", "command: is required"},
        {"server: a", "exec: {" EXEC ", command: a, args: [1]}", "args: each item must be a string"},
        {"server: a", "exec: {" EXEC ", command: a, env: [A=b]}", "name: is required"},
        {"server: a", "exec: {" EXEC ", command: a, interactiveMode: never}", "interactiveMode: must be"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        write_config("config", cases[i].cluster, cases[i].user);
        assert_fails(find("config", NULL), cases[i].complaint);
    }
    static const char *const files[][2] = {
        {"kind: Pod", "config:1: kind: must be Config"},
        {"{current-context: x, contexts: [{name: x, context: {cluster: C}}], clusters: [name: c]}",
         "named \"C\", only \"c\""},
        {"- a", "this is not a kubeconfig"},
        {"kind: Config\n---\nkind: Config", "config:3: a second document"},
        {"{current-context: x, contexts: {x: {}}}", "contexts: must be a list"},
        {"{current-context: x, contexts: [{name: x}]}", "context: is required"},
        {"{current-context: x, contexts: [{name: x, context: {cluster: c}}]}", "cluster: there is none named \"c\""},
        {"current-context: x\ncontexts:\n- {name: x, context: {}}\n- {name: x}",
         "config:4: there is already a context"},
    };
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        write_text("config", files[i][0]);
        assert_fails(find("config", NULL), files[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_the_first_file_to_define_a_name_wins_whole, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_the_order_of_the_search, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_the_choice_of_proxy, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_users, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_mistakes_are_placed, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
