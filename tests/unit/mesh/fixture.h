/* Short ways to write workloads, services and policies. The namespace is "shop" unless one is given. */
#pragma once

#include "../unit.h"
#include "base/json.h"
#include "base/random.h"
#include "base/text.h"
#include "mesh/index.h"

struct ip_addr ip(const char *text);
struct ip_range range(const char *text);
struct ip_port ip_and_port(const char *text);
void add_hex(struct buffer *out, const char *hex);
/* Takes over `actual`. `expected` has ' for ". */
void assert_json(json_t *actual, const char *expected);

/* Sets an array field and its count. */
#define LIST(items, count, type, ...)                                                                                  \
    .items = (type[]){__VA_ARGS__}, .count = sizeof((type[]){__VA_ARGS__}) / sizeof(type)

/* clang-format off */
#define IPS(...) LIST(addresses, address_count, struct ip_addr, __VA_ARGS__)
#define AT(text) IPS(ip(text))
#define VIPS(...) LIST(addresses, address_count, struct network_address, __VA_ARGS__)
#define VIP(text) VIPS({"", range(text)})
#define PORT(from, to) LIST(ports, port_count, struct port_mapping, {.service_port = (from), .target_port = (to)})
#define MEMBERSHIPS(...) LIST(services, service_count, struct membership, __VA_ARGS__)
#define MEMBER_OF(key) MEMBERSHIPS({.service_key = (key)})
#define SELECTED_BY(...) LIST(policies, policy_count, const char *, __VA_ARGS__)
#define WEIGHT(weight) .has_capacity = true, .capacity = (weight)
#define PREFER(...) LIST(preferences, preference_count, enum balancing_scope, __VA_ARGS__)
#define ALT_NAMES(...) LIST(subject_alt_names, subject_alt_name_count, const char *, __VA_ARGS__)
#define WEIGHTED(...) LIST(weighted_waypoints, weighted_waypoint_count, struct weighted_waypoint, __VA_ARGS__)
#define BY_NAME(name) {.namespace = "shop", .hostname = (name), .hbone_port = 15008}
#define BY_IP(text) {.ip = ip(text), .hbone_port = 15008}
#define GATEWAY(...) (&(struct gateway)__VA_ARGS__)

#define RULES(...) LIST(rules, rule_count, struct policy_rule, __VA_ARGS__)
#define RULE(...) {LIST(clauses, clause_count, struct policy_clause, __VA_ARGS__)}
#define CLAUSE(...) {LIST(matches, match_count, struct policy_match, __VA_ARGS__)}
#define ANY_OF(attribute, ...) .any_of[ATTRIBUTE_##attribute] = {LIST(items, count, struct policy_value, __VA_ARGS__)}
#define NONE_OF(attribute, ...) .none_of[ATTRIBUTE_##attribute] = {LIST(items, count, struct policy_value, __VA_ARGS__)}
#define TEXT(kind, value) {VALUE_##kind, .text = (value)}
#define NUMBER(value) {VALUE_PORT, .port = (value)}
#define CIDR(text) {VALUE_RANGE, .range = range(text)}
#define ACCOUNT(namespace, name) {VALUE_ACCOUNT, .account = {namespace, name}}
/* clang-format on */

/* Each gives the resource, borrowed from the index. A workload's uid and account default to its name. */
const struct workload *put_workload(struct mesh_index *mesh, struct workload draft);
const struct service *put_service(struct mesh_index *mesh, struct service draft);
const struct policy *put_policy(struct mesh_index *mesh, struct policy draft);
#define WORKLOAD(called, ...) put_workload(mesh, (struct workload){.name = (called), __VA_ARGS__})
#define POD(called, ...) WORKLOAD(called, .hbone = true, __VA_ARGS__)
#define SERVICE(host, ...) put_service(mesh, (struct service){.hostname = (host), __VA_ARGS__})
#define POLICY(called, ...) put_policy(mesh, (struct policy){.name = (called), __VA_ARGS__})

#define NEW_MESH AUTO(mesh_index_free) struct mesh_index *mesh = mesh_index_new()

/* Calls `try` with every truncation of `valid`, and with each of its bits flipped. */
void try_damaged(struct slice valid, void (*try)(struct slice bytes));
