/* Each call is made with arguments that the kernel refuses, so that only the kind of refusal tells. */
#include "cli/roles/harden.h"
#include "tests/unit/child.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

enum {
    CONTROL = 1 << HARDENED_CONTROL,
    AGENT = 1 << HARDENED_AGENT,
    HOLD = 1 << HARDENED_HOLD,
    PROXY = 1 << HARDENED_PROXY,
    SIDECAR = 1 << HARDENED_SIDECAR,
};

static const struct {
    const char *name;
    unsigned allowed_to;
    long call, first, second;
} calls[] = {
    {"an IP socket", CONTROL | AGENT | HOLD | PROXY | SIDECAR, SYS_socket, AF_INET, -1},
    {"a packet socket", 0, SYS_socket, AF_PACKET, -1},
    {"a packet socket of the old kind", 0, SYS_socket, AF_INET, SOCK_PACKET | SOCK_CLOEXEC},
    {"running a program", CONTROL | AGENT, SYS_execve, 0, 0},
    {"a new process", CONTROL | AGENT, SYS_clone, CLONE_SIGHAND, 0},
    {"a process in a new user namespace", 0, SYS_clone, CLONE_SIGHAND | CLONE_NEWUSER, 0},
    {"entering a network", AGENT | PROXY, SYS_setns, -1, CLONE_NEWNET},
    {"entering any namespace", 0, SYS_setns, -1, 0},
    {"unsharing more than the network", 0, SYS_unshare, CLONE_NEWNET | CLONE_PTRACE, 0},
    {"mounting", 0, SYS_mount, 0, 0},
    {"BPF", 0, SYS_bpf, -1, 0},
    {"another process's memory", 0, SYS_process_vm_readv, 0, 0},
    {"a call of the future", 0, 1000, 0, 0},
};

static enum hardened_role role;

static void *do_nothing(void *context)
{
    return context;
}

static int complain_of_surprises(void)
{
    harden(role);
    for (size_t i = 0; i < ARRAY_LEN(calls); i++) {
        bool refused = syscall(calls[i].call, calls[i].first, calls[i].second, 0L, 0L, 0L, 0L) < 0 && errno == ENOSYS;
        if (refused == ((calls[i].allowed_to & 1U << role) != 0))
            dprintf(STDERR_FILENO, "role %d: %s is %s\n", role, calls[i].name, refused ? "refused" : "allowed");
    }
    if (prctl(PR_GET_DUMPABLE) != 0)
        dprintf(STDERR_FILENO, "it can dump core\n");
    pthread_t thread;
    return pthread_create(&thread, NULL, do_nothing, NULL) != 0 || pthread_join(thread, NULL) != 0;
}

TEST(test_each_role_has_its_own_system_calls_and_survives_a_refusal)
{
    if (syscall(SYS_seccomp, -1, 0, NULL) < 0 && errno == ENOSYS) /* As under qemu-user. */
        skip();
    for (role = HARDENED_CONTROL; role <= HARDENED_SIDECAR; role++) {
        AUTO_BUFFER struct buffer output = {0};
        int status = run_in_child(complain_of_surprises, &output);
        assert_string_equal(buffer_text(&output), "");
        assert_int_equal(status, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_role_has_its_own_system_calls_and_survives_a_refusal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
