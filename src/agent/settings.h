/* How the agent is configured: the defaults, and the environment variables of Istio's node agent. */
#pragma once

#include "agent/capture/options.h"
#include "agent/install/installer.h"
#include "base/arena.h"
#include "kube/conventions/enrolment.h"

enum repair_mode { REPAIR_IN_PLACE, REPAIR_BY_DELETING, REPAIR_BY_LABELLING, REPAIR_OFF };

/* What makes a pod with a sidecar a broken one, and what is done about it. */
struct repair_settings {
    enum repair_mode mode;
    const char *annotation, *container;
    uint32_t exit_code;  /* Zero for any failure. */
    const char *message; /* These three may be NULL. */
    const char *labels, *fields;
    const char *label_key, *label_value;
};

/* The strings are borrowed. */
struct agent_settings {
    const char *node_name;
    const char *own_namespace; /* These two may be NULL. */
    const char *daemon_set;
    const char *run_dir;
    const char *zds_socket;
    const char *host_root;
    const char *health_address; /* These two are empty for none. */
    const char *metrics_address;
    uint32_t add_timeout_s, audit_interval_s;
    struct rule_settings rules;
    struct enrolment_policy policy;
    struct install_settings install;
    struct repair_settings repair;
    struct arena arena;
};

/* Initialises `settings` even if it fails. */
struct error *agent_settings_read(struct agent_settings *settings) MUST_USE;
/* Call after the flags: fills in the paths that lie under the host's root. */
void agent_settings_complete(struct agent_settings *settings);
void agent_settings_done(struct agent_settings *settings);
#define AUTO_AGENT_SETTINGS __attribute__((cleanup(agent_settings_done)))
