/* How the agent is configured: the defaults, and the environment variables of Istio's node agent. */
#pragma once

#include "agent/capture/rules.h"
#include "kube/enrolment.h"

/* The strings are borrowed. */
struct agent_settings {
    const char *node_name;
    const char *run_dir;
    const char *zds_socket;
    const char *host_root;
    const char *health_address; /* These two are empty for none. */
    const char *metrics_address;
    uint32_t add_timeout_s;
    struct rule_settings rules;
    struct enrolment_policy policy;
    char metrics_port[sizeof(":65535")];
};

/* Initialises `settings` even if it fails. They must not be moved afterwards. */
struct error *agent_settings_read(struct agent_settings *settings) MUST_USE;
void agent_settings_done(struct agent_settings *settings);
#define AUTO_AGENT_SETTINGS __attribute__((cleanup(agent_settings_done)))
