#include "cli/roles/harden.h"

#include "base/crash.h"
#include "base/environment.h"
#include "base/log.h"
#include "net/kernel/seccomp.h"

#include <sys/capability.h>
#include <sys/prctl.h>

#define BIT(capability) ((uint64_t)1 << (capability))
#define FOR_LOW_PORTS BIT(CAP_NET_BIND_SERVICE)
#define FOR_POD_NETWORKS (BIT(CAP_NET_ADMIN) | BIT(CAP_NET_RAW) | BIT(CAP_SYS_ADMIN))

static const struct {
    uint64_t capabilities;
    unsigned system_calls;
} needs[] = {
    [HARDENED_CONTROL] = {FOR_LOW_PORTS, SECCOMP_RUN_PROGRAMS},
    [HARDENED_AGENT] = {FOR_LOW_PORTS | FOR_POD_NETWORKS | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_SYS_PTRACE),
                        SECCOMP_RUN_PROGRAMS | SECCOMP_ENTER_NETWORKS | SECCOMP_MAKE_NETWORKS},
    [HARDENED_HOLD] = {FOR_LOW_PORTS | BIT(CAP_DAC_OVERRIDE), 0},
    [HARDENED_PROXY] = {FOR_LOW_PORTS | FOR_POD_NETWORKS, SECCOMP_ENTER_NETWORKS},
    [HARDENED_SIDECAR] = {FOR_LOW_PORTS | BIT(CAP_NET_ADMIN), 0},
};

DEFINE_AUTO(cap_t, cap_free)

static struct error *keep_only(uint64_t capabilities)
{
    AUTO(cap_free) cap_t held = must_allocate(cap_get_proc());
    for (cap_value_t capability = 0; capability < (cap_value_t)cap_max_bits(); capability++) {
        if (capabilities & BIT(capability))
            continue;
        cap_set_flag(held, CAP_EFFECTIVE, 1, &capability, CAP_CLEAR);
        cap_set_flag(held, CAP_PERMITTED, 1, &capability, CAP_CLEAR);
        cap_set_flag(held, CAP_INHERITABLE, 1, &capability, CAP_CLEAR);
    }
    return cap_set_proc(held) == 0 ? NULL : error_from_errno(errno, "drop capabilities");
}

static struct error *set_option(int option, unsigned long value, const char *purpose)
{
    return prctl(option, value, 0UL, 0UL, 0UL) == 0 ? NULL : error_from_errno(errno, "%s", purpose);
}

static void warn_of(struct error *error)
{
    log_failure(LOG_LEVEL_WARN, "confine", error);
}

void harden(enum hardened_role role)
{
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* A sanitizer's own report says more. */
    crash_reports_enable();
#endif
    bool unconfined = false;
    warn_of(environment_bool("LATEEN_UNCONFINED", &unconfined));
    if (unconfined) {
        log_warn("confine", "LATEEN_UNCONFINED is set: nothing is given up, and a core dump would hold keys");
        return;
    }
    /* Unlike RLIMIT_CORE, this also holds where core dumps are piped to a program. */
    warn_of(set_option(PR_SET_DUMPABLE, 0, "forbid core dumps"));
    /* Otherwise root would get its capabilities back by running a program. */
    warn_of(set_option(PR_SET_NO_NEW_PRIVS, 1, "forbid new privileges"));
    warn_of(keep_only(needs[role].capabilities));
    warn_of(seccomp_confine(needs[role].system_calls));
}
