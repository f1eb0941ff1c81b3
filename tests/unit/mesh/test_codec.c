#include "fixture.h"
#include "mesh/dump.h"

/* With every field set, as protoc encodes them from Istio's own schemas. */
static const char workload_hex[] =
    "0aa7010a016e12026e731a040a0000011a10fd00000000000000000000000000000122036e65742801320274643a027361420d0a080a"
    "02776e1202776818a0754a026e6f5202636e5a02637260036a02776c70018201046e732f70880101920101639a0110120b0a03666172"
    "1204c000020118a175a2010175aa010168b2010f0a046e732f7312070a05085010903fba0105080110f075c2010a0a017212017a1a02"
    "737ac80101da0100";
static const char service_hex[] =
    "12480a016e12026e731a0168220b0a036e657412040a600001220812040000000018002a05085010903f320373616e3a0b120612040a"
    "60000218a07542080a0206011002180148035801";
static const char policy_hex[] =
    "0a016e12026e73180220012a590a5512510a030a016112031201621a031a0163220222002a080a040a000000100832080a040a000001"
    "10203a060a040000000042080a040a00000210204a0350bb035201165a060a016412016562060a016612016712000a002a003001";

static void encode_address(struct mesh_address address, struct buffer *out)
{
    if (address.workload)
        workload_encode(address.workload, out);
    else
        service_encode(address.service, out);
}

static struct error *decode_hex(const char *hex, struct mesh_address *ret)
{
    AUTO_BUFFER struct buffer bytes = {0};
    add_hex(&bytes, hex);
    return mesh_address_decode(buffer_slice(&bytes), "v7", 42, ret);
}

static void assert_encoding(const struct buffer *bytes, const char *hex)
{
    AUTO_BUFFER struct buffer actual = {0};
    text_add_hex(&actual, buffer_slice(bytes));
    assert_string_equal(buffer_text(&actual), hex);
}

/* Decodes, and checks that encoding gives the same bytes again. */
static struct mesh_address round_trip(const char *hex)
{
    struct mesh_address address = {0};
    assert_ok(decode_hex(hex, &address));
    AUTO_BUFFER struct buffer bytes = {0};
    encode_address(address, &bytes);
    assert_encoding(&bytes, hex);
    return address;
}

static const struct workload *round_trip_workload(const char *hex)
{
    const struct workload *workload = round_trip(hex).workload;
    if (!workload)
        abort(); /* Unlike an assertion, the analyzer knows that this does not return. */
    return workload;
}

TEST(test_workload_on_the_wire)
{
    AUTO(workload_release) const struct workload *workload = round_trip_workload(workload_hex);
    assert_json(workload_to_json(workload),
                "{'uid':'u','name':'n','namespace':'ns','workloadIps':['10.0.0.1','fd00::1'],'protocol':'HBONE',"
                "'networkMode':'HostNetwork','status':'Unhealthy','clusterId':'c','capacity':0,'trustDomain':'td',"
                "'serviceAccount':'sa','network':'net','node':'no','hostname':'h','workloadName':'wl',"
                "'workloadType':'job','canonicalName':'cn','canonicalRevision':'cr','nativeTunnel':true,"
                "'waypoint':{'destination':'wn/wh','hboneMtlsPort':15008},"
                "'networkGateway':{'destination':'far/192.0.2.1','hboneMtlsPort':15009},"
                "'applicationTunnel':{'protocol':'PROXY','port':15088},'authorizationPolicies':['ns/p'],"
                "'locality':{'region':'r','zone':'z','subzone':'sz'},'services':['ns/s']}");
    assert_int_equal(workload->services[0].ports[0].target_port, 8080);
    assert_string_equal(workload->version, "v7");
    assert_int_equal(workload->received_ms, 42);
}

TEST(test_service_on_the_wire)
{
    NEW_MESH;
    AUTO(service_release) const struct service *service = round_trip(service_hex).service;
    assert_json(service_to_json(mesh, service),
                "{'name':'n','namespace':'ns','hostname':'h','vips':['net/10.96.0.1'],"
                "'cidrVips':[{'network':'','cidr':'0.0.0.0/0'}],'ports':{'80':8080},'endpoints':{},"
                "'subjectAltNames':['san'],'canonical':true,'visibility':'Public','ipFamilies':'Dual',"
                "'waypoint':{'destination':'/10.96.0.2','hboneMtlsPort':15008},'loadBalancer':{'mode':'Failover',"
                "'routingPreferences':['Network','Region'],'healthPolicy':'AllowAll'}}");
    assert_string_equal(service->key, "ns/h");
}

TEST(test_newer_service_fields)
{
    AUTO(service_release)
    const struct service *service = round_trip("12172a040850180360016a0b0a070a05120377617910077001").service;
    assert_int_equal(service->ports[0].app_protocol, APP_PROTOCOL_GRPC);
    assert_true(service->ingress_use_waypoint && service->namespace_only);
    assert_string_equal(service->weighted_waypoints[0].gateway.hostname, "way");
    assert_int_equal(service->weighted_waypoints[0].weight, 7);
}

static void assert_policy(const char *hex, const char *expected, const char *encoded_again)
{
    AUTO_BUFFER struct buffer bytes = {0};
    add_hex(&bytes, hex);
    AUTO(policy_release) const struct policy *policy = NULL;
    assert_ok(policy_decode(buffer_slice(&bytes), NULL, &policy));
    assert_json(policy_to_json(policy), expected);
    buffer_truncate(&bytes, 0);
    policy_encode(policy, &bytes);
    assert_encoding(&bytes, encoded_again);
}

TEST(test_policy_on_the_wire)
{
    assert_policy(policy_hex,
                  "{'name':'n','namespace':'ns','scope':'WorkloadSelector','action':'Deny','dryRun':true,'rules':[[[{"
                  "'namespaces':[{'Exact':'a'}],'notNamespaces':[{'Prefix':'b'}],'principals':[{'Suffix':'c'}],"
                  "'notPrincipals':[{'Presence':[]}],'sourceIps':['10.0.0.0/8'],'notSourceIps':['10.0.0.1/32'],"
                  "'destinationIps':['0.0.0.0/0'],'notDestinationIps':['10.0.0.2/32'],'destinationPorts':[80,443],"
                  "'notDestinationPorts':[22],'serviceAccounts':[{'namespace':'d','serviceAccount':'e'}],"
                  "'notServiceAccounts':[{'namespace':'f','serviceAccount':'g'}]},{}],[]],[]]}",
                  policy_hex);
}

/* Dropping one would turn its list into "no constraint". */
TEST(test_unreadable_policy_values_are_kept)
{
    assert_policy("2a160a1412121a002a080a040a000000102148f0a2045a00",
                  "{'name':'','namespace':'','scope':'Global','action':'Allow','dryRun':false,'rules':[[[{"
                  "'principals':[null],'sourceIps':[null],'destinationPorts':[null],'serviceAccounts':[null]}]]]}",
                  "2a0f0a0d120b1a002a004a038080045a00");
}

TEST(test_defaults)
{
    AUTO(workload_release) const struct workload *workload = round_trip_workload("0a00");
    assert_string_equal(workload->trust_domain, "cluster.local");
    assert_string_equal(workload->service_account, "default");
    assert_string_equal(workload->cluster_id, "Kubernetes");
    assert_string_equal(workload->locality.zone, "");
    assert_int_equal(workload->capacity, 1);
}

TEST(test_what_the_future_may_add_is_tolerated)
{
    static const char *const cases[] = {"0a026009" /* workload_type */, "0a03f80701" /* field 127 */,
                                        "12027009" /* visibility */, "12042a021809" /* app_protocol */};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct mesh_address address = {0};
        assert_ok(decode_hex(cases[i], &address));
        assert_true(address.workload ? address.workload->type == WORKLOAD_DEPLOYMENT
                                     : !address.service->namespace_only);
        mesh_address_release(&address);
    }
}

TEST(test_rejected_addresses)
{
    static const struct {
        const char *hex, *error;
    } cases[] = {
        {"", "neither a workload nor a service"},
        {"0a05", "not valid protobuf"},
        {"0a050a03610062", "name: must be UTF-8 without NUL"},
        {"0a033a01ff", "service_account: must be UTF-8"},
        {"0a051a030a0000", "4 or 16 bytes, not 3"},
        {"0a022802", "tunnel_protocol: 2"},
        {"0a03880102", "status: 2"},
        {"0a03c80102", "network_mode: 2"},
        {"0a05ba01020802", "application_tunnel.protocol: 2"},
        {"0a024200", "waypoint: has no destination"},
        {"0a06b201030a0161", "a key must be"},
        {"120a220812040a0000001821", "addresses.length: 33"},
        {"12062a0408d08004", "service_port: 65616"},
        {"120542030a0100", "routing_preference: has no scope"},
        {"120542030a0107", "routing_preference: 7"},
        {"120442021004", "load_balancing.mode: 4"},
        {"120442021802", "health_policy: 2"},
        {"12024804", "ip_families: 4"},
        {"12026a00", "weighted_waypoints: has no destination"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct mesh_address address = {0};
        assert_fails(decode_hex(cases[i].hex, &address), cases[i].error);
        assert_true(!address.workload && !address.service);
    }
}

TEST(test_rejected_policies)
{
    const struct policy *policy = NULL;
    assert_fails(policy_decode(SLICE_LITERAL("\x18\x03"), NULL, &policy), "scope: 3");
    assert_fails(policy_decode(SLICE_LITERAL("\x20\x02"), NULL, &policy), "action: 2");
    assert_fails(policy_decode(SLICE_LITERAL("\x2a\x0a\x0a\x08\x12\x06\x1a\x04\x0a\x02x\0"), NULL, &policy), "NUL");
    assert_null(policy);
}

TEST(test_limits)
{
    AUTO_FREE char *text = memset(xcalloc(MESH_MAX_RESOURCE_SIZE + 1, 1), 'a', MESH_MAX_RESOURCE_SIZE);
    AUTO_BUFFER struct buffer bytes = {0};
    struct mesh_address address;
    service_encode(&(struct service){.name = text}, &bytes);
    assert_fails(mesh_address_decode(buffer_slice(&bytes), NULL, 0, &address), "larger than 4 MiB");

    buffer_truncate(&bytes, 0);
    text[MESH_MAX_HOSTNAME_LEN + 1] = '\0';
    service_encode(&(struct service){.hostname = text}, &bytes);
    assert_fails(mesh_address_decode(buffer_slice(&bytes), NULL, 0, &address), "at most 255 bytes");

    /* One rule, of one clause, of 2^20 empty matches. */
    buffer_truncate(&bytes, 0);
    add_hex(&bytes, "2a858080010a80808001");
    for (size_t i = 0; i < MIB; i++)
        buffer_add(&bytes, SLICE_LITERAL("\x12\x00"));
    const struct policy *policy;
    assert_fails(policy_decode(buffer_slice(&bytes), NULL, &policy), "MiB to read");
}

TEST(test_the_order_of_memberships_does_not_show)
{
    AUTO_BUFFER struct buffer one = {0};
    AUTO_BUFFER struct buffer other = {0};
    workload_encode(&(struct workload){MEMBERSHIPS({"a/a", PORT(1, 2)}, {"a/b", PORT(3, 4)})}, &one);
    workload_encode(&(struct workload){MEMBERSHIPS({"a/b", PORT(9, 9)}, {"a/a", PORT(1, 2)}, {"a/b", PORT(3, 4)})},
                    &other);
    assert_true(slice_equal(buffer_slice(&one), buffer_slice(&other)));
}

static size_t accepted;

/* Whatever is accepted can be shown and encoded, and from then on round trips change nothing. */
static void try_address(struct slice bytes)
{
    struct mesh_address first, second;
    AUTO_ERROR struct error *error = mesh_address_decode(bytes, NULL, 0, &first);
    if (error)
        return;
    accepted++;
    AUTO_BUFFER struct buffer encoded = {0};
    encode_address(first, &encoded);
    assert_ok(mesh_address_decode(buffer_slice(&encoded), NULL, 0, &second));
    AUTO_BUFFER struct buffer before = {0};
    AUTO_BUFFER struct buffer after = {0};
    enum mesh_collection collection = first.workload ? MESH_WORKLOADS : MESH_SERVICES;
    NEW_MESH;
    mesh_put_address(mesh, first);
    mesh_dump(mesh, collection, NULL, 0, &before);
    mesh_put_address(mesh, second);
    mesh_dump(mesh, collection, NULL, 0, &after);
    assert_string_equal(buffer_text(&before), buffer_text(&after));
}

static void try_policy(struct slice bytes)
{
    AUTO(policy_release) const struct policy *first = NULL;
    AUTO(policy_release) const struct policy *second = NULL;
    AUTO_ERROR struct error *error = policy_decode(bytes, NULL, &first);
    if (error)
        return;
    accepted++;
    AUTO_BUFFER struct buffer encoded = {0};
    policy_encode(first, &encoded);
    assert_ok(policy_decode(buffer_slice(&encoded), NULL, &second));
    AUTO_JSON json_t *before = policy_to_json(first);
    AUTO_JSON json_t *after = policy_to_json(second);
    assert_true(json_equal(before, after));
}

TEST(test_damaged_input)
{
    const char *const cases[] = {workload_hex, service_hex, policy_hex};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_BUFFER struct buffer bytes = {0};
        add_hex(&bytes, cases[i]);
        accepted = 0;
        try_damaged(buffer_slice(&bytes), cases[i] == policy_hex ? try_policy : try_address);
        assert_in_range(accepted, 100, bytes.len * 8);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_workload_on_the_wire),
        cmocka_unit_test(test_service_on_the_wire),
        cmocka_unit_test(test_newer_service_fields),
        cmocka_unit_test(test_policy_on_the_wire),
        cmocka_unit_test(test_unreadable_policy_values_are_kept),
        cmocka_unit_test(test_defaults),
        cmocka_unit_test(test_what_the_future_may_add_is_tolerated),
        cmocka_unit_test(test_rejected_addresses),
        cmocka_unit_test(test_rejected_policies),
        cmocka_unit_test(test_limits),
        cmocka_unit_test(test_the_order_of_memberships_does_not_show),
        cmocka_unit_test(test_damaged_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
