#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "mesh/struct_codec.h"
#include "proxy/settings/log_scopes.h"
#include "proxy/settings/proxy_config.h"
#include "proxy/settings/workers.h"
#include "tests/unit/unit.h"

#include <sys/mman.h>
#include <unistd.h>

static char **original_environment;

/* The test runner's own variables say where the results go. */
static int restore_environment(void **state UNUSED)
{
    environ = original_environment;
    return 0;
}

static void set_environment(const char *variables)
{
    static char *empty[] = {NULL};
    environ = empty;
    for (struct slice rest = slice_of_text(variables), line, name; slice_take_field(&rest, ' ', &line);) {
        assert_true(slice_take_until(&line, '=', &name));
        AUTO_FREE char *name_text = slice_dup(name), *value = slice_dup(line);
        setenv(name_text, value, true);
    }
}

static struct error *read_with(const char *variables, struct proxy_settings *settings)
{
    set_environment(variables);
    return proxy_settings_read(&(struct proxy_flags){0}, settings);
}

TEST(test_defaults_are_ztunnels)
{
    AUTO_PROXY_SETTINGS struct proxy_settings settings = {0};
    assert_ok(read_with("KUBERNETES_SERVICE_HOST=10.96.0.1", &settings));
    assert_string_equal(settings.xds.server.host, "istiod.istio-system.svc");
    assert_int_equal(settings.ca.server.port, 15012);
    assert_string_equal(settings.ca.server.roots_file, "./var/run/secrets/istio/root-cert.pem");
    assert_string_equal(settings.xds.cluster_id, "Kubernetes");
    assert_string_equal(settings.agent_socket, "/var/run/ztunnel/ztunnel.sock");
    assert_string_equal(settings.node_id, "ztunnel~1.1.1.1~.~.svc.cluster.local");
    assert_int_equal(settings.path.packet_mark, 1337);
    assert_int_equal(settings.path.original_source, ORIGINAL_SOURCE_IF_POSSIBLE);
    assert_int_equal(settings.path.half_closed_idle_ms, HOURS(1));
    assert_int_equal(settings.certificate_life_ms, HOURS(24));
    assert_true(settings.dns.enabled);
}

TEST(test_the_node_describes_itself)
{
    AUTO_PROXY_SETTINGS struct proxy_settings settings = {0};
    assert_ok(read_with("POD_NAME=p POD_NAMESPACE=ns INSTANCE_IP=fd00::2 NODE_NAME=n1 NETWORK=east "
                        "ISTIO_META_CLUSTER_ID=c1 CLUSTER_ID=c2 ISTIO_METAJSON_LABELS={\"a\":\"b\"}",
                        &settings));
    assert_string_equal(settings.node_id, "ztunnel~fd00::2~p.ns~ns.svc.cluster.local");
    assert_string_equal(settings.ca.cluster_id, "c1");
    AUTO_JSON json_t *metadata = NULL;
    assert_ok(struct_decode(buffer_slice(&settings.node_metadata), &metadata));
    assert_string_equal(JSON_TEXT(metadata, "NODE_NAME"), "n1");
    assert_string_equal(JSON_TEXT(metadata, "INSTANCE_IPS"), "fd00::2");
    assert_string_equal(JSON_TEXT(metadata, "CLUSTER_ID"), "c1");
    assert_string_equal(JSON_TEXT(metadata, "LABELS", "a"), "b");
    assert_null(JSON_AT(metadata, "NETWORK"));
}

TEST(test_each_channel_has_its_own_settings_and_flags_win)
{
    AUTO_PROXY_SETTINGS struct proxy_settings settings = {0};
    set_environment("XDS_ADDRESS=ignored:1 CA_ADDRESS=https://[fd00::1]:443/ XDS_ROOT_CA=SYSTEM CA_ROOT_CA=-----BEGIN "
                    "ALT_CA_HOSTNAME=ca.example CA_HEADER_tenant=blue NODE_NAME=ignored AUTH_TOKEN=abc.def");
    assert_ok(proxy_settings_read(&(struct proxy_flags){.xds_address = "xds:2", .node = "n", .workers = 7}, &settings));
    assert_string_equal(settings.xds.server.host, "xds");
    assert_string_equal(settings.ca.server.host, "fd00::1");
    assert_true(!settings.xds.server.roots_file && !settings.xds.server.roots_pem);
    assert_string_equal(settings.ca.server.roots_pem, "-----BEGIN");
    assert_null(settings.xds.server.expected_host);
    assert_string_equal(settings.ca.server.expected_host, "ca.example");
    assert_string_equal(settings.path.node_name, "n");
    assert_int_equal(settings.path.workers, 7);
    assert_int_equal(settings.xds.headers.len, 0);

    AUTO_CALL_METADATA struct call_metadata metadata = {0};
    assert_ok(call_metadata_read(&settings.ca, &metadata));
    assert_int_equal(metadata.headers.len, 3);
    assert_string_equal(metadata.headers.items[0].value, "Bearer abc.def");
    assert_string_equal(metadata.headers.items[2].value, "blue");
}

TEST(test_a_token_file_that_is_missing_or_empty_is_never_sent)
{
    static const char *const cases[][2] = {
        {"AUTH_TOKEN=/no/such/token", "/no/such/token: No such file"},
        {"AUTH_TOKEN=/dev/null", "the token in /dev/null is empty"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_PROXY_SETTINGS struct proxy_settings settings = {0};
        AUTO_CALL_METADATA struct call_metadata metadata = {0};
        assert_ok(read_with(cases[i][0], &settings));
        assert_fails(call_metadata_read(&settings.xds, &metadata), cases[i][1]);
    }
}

TEST(test_the_drain_ends_before_the_grace_period)
{
    static const struct {
        const char *variables;
        int64_t drain_ms;
    } cases[] = {
        {"", 5000},
        {"TERMINATION_GRACE_PERIOD_SECONDS=30", 25000},
        {"TERMINATION_GRACE_PERIOD_SECONDS=10", 9000},
        {"TERMINATION_GRACE_PERIOD_SECONDS=0", 1000},
        {"TERMINATION_GRACE_PERIOD_SECONDS=30 CONNECTION_TERMINATION_DEADLINE=250ms", 250},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_PROXY_SETTINGS struct proxy_settings settings = {0};
        assert_ok(read_with(cases[i].variables, &settings));
        assert_int_equal(settings.drain_ms, cases[i].drain_ms);
    }
}

TEST(test_proxy_config_gives_defaults_for_variables)
{
    AUTO_PROXY_SETTINGS struct proxy_settings settings = {0};
    set_environment("ISTIO_META_KEPT=variable");
    setenv("PROXY_CONFIG",
           "{discoveryAddress: 'xds:1', statsPort: 2, proxyAdminPort: 3, concurrency: 5, tracing: {}, proxyMetadata:\n"
           "  {ISTIO_META_DNS_CAPTURE: false, ISTIO_META_CLUSTER_ID: east, KEPT: config, PLAIN: text}}",
           true);
    assert_ok(proxy_settings_read(&(struct proxy_flags){.admin_address = ":4"}, &settings));
    assert_string_equal(settings.xds.server.host, "xds");
    assert_string_equal(settings.ca.server.host, "localhost");
    assert_string_equal(settings.metrics_address, ":2");
    assert_string_equal(settings.admin_address, ":4");
    assert_int_equal(settings.path.workers, 5);
    assert_false(settings.dns.enabled);
    assert_string_equal(settings.xds.cluster_id, "east");
    AUTO_JSON json_t *metadata = NULL;
    assert_ok(struct_decode(buffer_slice(&settings.node_metadata), &metadata));
    assert_string_equal(JSON_TEXT(metadata, "KEPT"), "variable");
    assert_string_equal(JSON_TEXT(metadata, "PLAIN"), "text");
}

TEST(test_proxy_config_is_laid_over_the_mesh_file)
{
    AUTO_CLOSE int fd = memfd_create("mesh", MFD_CLOEXEC);
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);
    assert_ok(file_write_fd(fd, path, SLICE_LITERAL("defaultConfig: {statsPort: 1, proxyAdminPort: 2}\n")));
    AUTO_PROXY_SETTINGS struct proxy_settings settings = {0};
    set_environment("PROXY_CONFIG={\"statsPort\":3}");
    assert_ok(proxy_config_apply(path, &settings));
    assert_string_equal(settings.metrics_address, ":3");
    assert_string_equal(settings.admin_address, "localhost:2");
    assert_ok(file_write_fd(fd, path, SLICE_LITERAL("[")));
    assert_fails(proxy_config_apply(path, &settings), path);
}

TEST(test_a_bad_variable_is_named)
{
    static const char *const cases[] = {
        "XDS_ADDRESS=",
        "XDS_ADDRESS=istiod",
        "CA_ADDRESS=http://istiod:15010",
        "INSTANCE_IP=pod",
        "RUST_LOG=loud",
        "LOG_FORMAT=xml",
        "SECRET_TTL=0",
        "SECRET_TTL=24x",
        "SECRET_TTL=d",
        "SECRET_TTL=4294967295w",
        "LATEEN_HALF_CLOSED_TIMEOUT=soon",
        "KEEPALIVE_TIME=10h",
        "PACKET_MARK=0",
        "ENABLE_ORIG_SRC=maybe",
        "HTTP2_FRAME_SIZE=100",
        "HTTP2_STREAM_WINDOW_SIZE=2147483648",
        "ZTUNNEL_WORKER_THREADS=200%",
        "ZTUNNEL_CPU_LIMIT=lots",
        "ISTIO_METAJSON_X={",
        "XDS_HEADER_a=b\r\nc:d",
        "PROXY_MODE=both",
        "ENABLE_PROXY=false",
        "XDS_ON_DEMAND=true",
        "LOCALHOST_APP_TUNNEL=maybe",
        "PROXY_CONFIG={",
        "PROXY_CONFIG=[]",
        "PROXY_CONFIG={\"statsPort\":70000}",
        "PROXY_CONFIG={\"concurrency\":\"two\"}",
        "PROXY_CONFIG={\"discoveryAddress\":1}",
        "PROXY_CONFIG={\"proxyMetadata\":{\"A\":[]}}",
        "COMPLIANCE_POLICY=pqc",
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_PROXY_SETTINGS struct proxy_settings settings = {0};
        AUTO_FREE char *name = slice_dup(slice_of(cases[i], strcspn(cases[i], "=")));
        assert_fails(read_with(cases[i], &settings), name);
    }
}

TEST(test_only_a_scope_that_the_proxy_lacks_gets_a_note)
{
    AUTO_BUFFER struct buffer filter = {0}, notes = {0};
    log_scopes_translate("probes=off,handover=debug", &filter, &notes);
    assert_string_equal(buffer_text(&notes), "");
    log_scopes_translate("probe=off", &filter, &notes);
    assert_true(slice_starts_with(buffer_slice(&notes), "the log scope \"probe\" matches nothing"));
}

TEST(test_workers_follow_the_cpu_that_is_there)
{
    static const struct {
        const char *variables;
        struct cpu_supply supply;
        uint32_t workers;
    } cases[] = {
        {"", {2, 0}, 2},
        {"", {8, 0}, 4},
        {"", {64, 0}, 16},
        {"", {64, 1500}, 2},
        {"ZTUNNEL_CPU_LIMIT=3", {64, 0}, 3},
        {"ZTUNNEL_RESOURCE_CPU_LIMIT=500m", {64, 0}, 1},
        {"ZTUNNEL_RESOURCE_CPU_REQUEST=6.5", {8, 0}, 7},
        {"ZTUNNEL_WORKER_THREADS=5", {2, 0}, 5},
        {"ZTUNNEL_WORKER_THREADS=50%", {6, 0}, 3},
        {"ZTUNNEL_WORKER_THREADS=0", {512, 0}, MAX_WORKERS},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        uint32_t workers = 0;
        set_environment(cases[i].variables);
        assert_ok(workers_choose(cases[i].supply, &workers));
        if (workers != cases[i].workers)
            fail_msg("case %zu (%s): %u workers", i, cases[i].variables, workers);
    }
    assert_int_equal(cpu_quota_parse(SLICE_LITERAL("150000 100000\n")), 1500);
    assert_int_equal(cpu_quota_parse(SLICE_LITERAL("max 100000\n")), 0);
    assert_int_equal(cpu_quota_parse(SLICE_LITERAL("-1\n 100000\n")), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_defaults_are_ztunnels, restore_environment),
        cmocka_unit_test_teardown(test_the_node_describes_itself, restore_environment),
        cmocka_unit_test_teardown(test_each_channel_has_its_own_settings_and_flags_win, restore_environment),
        cmocka_unit_test_teardown(test_a_token_file_that_is_missing_or_empty_is_never_sent, restore_environment),
        cmocka_unit_test_teardown(test_the_drain_ends_before_the_grace_period, restore_environment),
        cmocka_unit_test_teardown(test_proxy_config_gives_defaults_for_variables, restore_environment),
        cmocka_unit_test_teardown(test_proxy_config_is_laid_over_the_mesh_file, restore_environment),
        cmocka_unit_test_teardown(test_a_bad_variable_is_named, restore_environment),
        cmocka_unit_test(test_only_a_scope_that_the_proxy_lacks_gets_a_note),
        cmocka_unit_test_teardown(test_workers_follow_the_cpu_that_is_there, restore_environment),
    };
    original_environment = environ;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
