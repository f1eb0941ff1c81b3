#include "net/kernel/seccomp.h"

#include "base/vector.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__) || defined(__aarch64__)

#ifdef __x86_64__
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#else
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#endif

#define NEW_NAMESPACES                                                                                                 \
    (CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUSER | CLONE_NEWUTS)
#define REFUSE (SECCOMP_RET_ERRNO | ENOSYS)

/* clang-format off */
static const uint32_t for_everyone[] = {
    /* Moving bytes. A kernel before 5.11 walks the list at each call, so these come first. */
    SYS_epoll_pwait, SYS_recvfrom, SYS_sendto, SYS_recvmsg, SYS_sendmsg, SYS_read, SYS_write, SYS_readv, SYS_writev,
    SYS_splice, SYS_futex, SYS_epoll_ctl, SYS_recvmmsg, SYS_sendmmsg,
    /* Sockets and waiting. */
    SYS_accept, SYS_accept4, SYS_bind, SYS_connect, SYS_getpeername, SYS_getsockname, SYS_getsockopt, SYS_listen,
    SYS_setsockopt, SYS_shutdown, SYS_socketpair, SYS_close, SYS_dup, SYS_dup3, SYS_epoll_create1, SYS_eventfd2,
    SYS_fcntl, SYS_ioctl, SYS_pipe2, SYS_ppoll, SYS_pselect6, SYS_signalfd4, SYS_timerfd_create, SYS_timerfd_gettime,
    SYS_timerfd_settime,
    /* Memory. */
    SYS_brk, SYS_madvise, SYS_membarrier, SYS_memfd_create, SYS_mlock, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munlock,
    SYS_munmap,
    /* Files. */
    SYS_faccessat, SYS_faccessat2, SYS_fchmod, SYS_fchmodat, SYS_fdatasync, SYS_flock, SYS_fstat, SYS_fstatfs,
    SYS_fsync, SYS_ftruncate, SYS_getcwd, SYS_getdents64, SYS_inotify_add_watch, SYS_inotify_init1,
    SYS_inotify_rm_watch, SYS_linkat, SYS_lseek, SYS_mkdirat, SYS_newfstatat, SYS_openat, SYS_pread64, SYS_pwrite64,
    SYS_readlinkat, SYS_renameat, SYS_renameat2, SYS_sendfile, SYS_statfs, SYS_statx, SYS_umask, SYS_unlinkat,
    SYS_utimensat,
    /* Threads, signals and time. */
    SYS_exit, SYS_exit_group, SYS_rseq, SYS_sched_getaffinity, SYS_sched_yield, SYS_set_robust_list,
    SYS_set_tid_address, SYS_restart_syscall, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigsuspend,
    SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_tgkill, SYS_clock_getres, SYS_clock_gettime, SYS_clock_nanosleep,
    SYS_gettimeofday, SYS_nanosleep,
    /* The process itself. */
    SYS_capget, SYS_getcpu, SYS_getegid, SYS_geteuid, SYS_getgid, SYS_getgroups, SYS_getpid, SYS_getppid, SYS_getrandom,
    SYS_getresgid, SYS_getresuid, SYS_getrlimit, SYS_getrusage, SYS_gettid, SYS_getuid, SYS_prctl, SYS_prlimit64,
    SYS_sysinfo, SYS_times, SYS_uname,
#ifdef __x86_64__
    /* Older forms of those above. */
    SYS_epoll_wait, SYS_access, SYS_chmod, SYS_dup2, SYS_getdents, SYS_inotify_init, SYS_link, SYS_lstat, SYS_mkdir,
    SYS_open, SYS_pipe, SYS_poll, SYS_readlink, SYS_rename, SYS_rmdir, SYS_select, SYS_stat, SYS_time, SYS_unlink,
#endif
#ifdef __SANITIZE_ADDRESS__
    /* The search for leaks stops the threads from a helper process. */
    SYS_ptrace, SYS_wait4,
#endif
};

/* For nft, and for a kubeconfig's credential plugin, which may be a script. */
static const uint32_t for_programs[] = {
    SYS_chdir, SYS_close_range, SYS_execve, SYS_fadvise64, SYS_fchdir, SYS_getpgid, SYS_getpriority, SYS_getsid,
    SYS_kill, SYS_pidfd_open, SYS_pidfd_send_signal, SYS_setitimer, SYS_setpgid, SYS_setrlimit, SYS_setsid,
    SYS_symlinkat, SYS_timer_create, SYS_timer_delete, SYS_timer_settime, SYS_wait4, SYS_waitid,
#ifdef __x86_64__
    SYS_alarm, SYS_arch_prctl, SYS_fork, SYS_getpgrp, SYS_symlink, SYS_vfork,
#endif
};
/* clang-format on */

/* Allowed if the masked argument has the value. A filter cannot read the flags of clone3, so that is left out, and the
 * C library uses clone. */
static const struct condition {
    unsigned extra;
    uint32_t call, argument, mask, value;
} conditions[] = {
    {0, SYS_socket, 0, UINT32_MAX, AF_INET},
    {0, SYS_socket, 0, UINT32_MAX, AF_INET6},
    {0, SYS_socket, 0, UINT32_MAX, AF_UNIX},
    {0, SYS_socket, 0, UINT32_MAX, AF_NETLINK},
    {0, SYS_clone, 0, NEW_NAMESPACES | CLONE_THREAD, CLONE_THREAD},
#ifdef __SANITIZE_ADDRESS__
    {0, SYS_clone, 0, NEW_NAMESPACES | CLONE_UNTRACED, CLONE_UNTRACED},
#endif
    {SECCOMP_RUN_PROGRAMS, SYS_clone, 0, NEW_NAMESPACES, 0},
    {SECCOMP_ENTER_NETWORKS, SYS_setns, 1, UINT32_MAX, CLONE_NEWNET},
    {SECCOMP_MAKE_NETWORKS, SYS_unshare, 0, UINT32_MAX, CLONE_NEWNET},
};

/* The kernel makes a packet socket of this type even in the family AF_INET. */
static const struct condition old_packet_socket = {0, SYS_socket, 1, ~(uint32_t)(SOCK_CLOEXEC | SOCK_NONBLOCK),
                                                   SOCK_PACKET};

struct filter VECTOR_BODY(struct sock_filter);

static void add(struct filter *filter, uint16_t code, uint32_t operand)
{
    VECTOR_PUSH(filter, (struct sock_filter){.code = code, .k = operand});
}

static void load(struct filter *filter, size_t offset)
{
    add(filter, BPF_LD | BPF_W | BPF_ABS, (uint32_t)offset);
}

static void skip_unless(struct filter *filter, uint32_t value, uint8_t instructions)
{
    VECTOR_PUSH(filter, (struct sock_filter){.code = BPF_JMP | BPF_JEQ | BPF_K, .k = value, .jf = instructions});
}

static void allow_each(struct filter *filter, const uint32_t *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        skip_unless(filter, values[i], 1);
        add(filter, BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    }
}

static void decide_if(struct filter *filter, const struct condition *condition, uint32_t verdict)
{
    load(filter, offsetof(struct seccomp_data, nr));
    skip_unless(filter, condition->call, 4);
    load(filter, offsetof(struct seccomp_data, args) + condition->argument * sizeof(uint64_t)); /* The low half. */
    add(filter, BPF_ALU | BPF_AND | BPF_K, condition->mask);
    skip_unless(filter, condition->value, 1);
    add(filter, BPF_RET | BPF_K, verdict);
}

struct error *seccomp_confine(unsigned extras)
{
    AUTO_VECTOR struct filter filter = {0};
    /* The 32-bit interface gives the numbers other meanings. */
    load(&filter, offsetof(struct seccomp_data, arch));
    VECTOR_PUSH(&filter, (struct sock_filter){.code = BPF_JMP | BPF_JEQ | BPF_K, .k = OWN_ARCHITECTURE, .jt = 1});
    add(&filter, BPF_RET | BPF_K, REFUSE);

    load(&filter, offsetof(struct seccomp_data, nr));
    allow_each(&filter, for_everyone, ARRAY_LEN(for_everyone));
    if (extras & SECCOMP_RUN_PROGRAMS)
        allow_each(&filter, for_programs, ARRAY_LEN(for_programs));
    decide_if(&filter, &old_packet_socket, REFUSE);
    for (size_t i = 0; i < ARRAY_LEN(conditions); i++) {
        if ((conditions[i].extra & ~extras) == 0)
            decide_if(&filter, &conditions[i], SECCOMP_RET_ALLOW);
    }
    add(&filter, BPF_RET | BPF_K, REFUSE);

    /* Without SPEC_ALLOW, kernels before 5.16 slow the process down with defences meant for one that runs foreign code.
     */
    const struct sock_fprog program = {.len = (unsigned short)filter.len, .filter = filter.items};
    long result = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                          SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program);
    return result == 0 ? NULL : error_from_errno(result < 0 ? errno : ESRCH, "install a seccomp filter");
}

#else

struct error *seccomp_confine(unsigned extras UNUSED)
{
    return error_new(ENOTSUP, "there is no seccomp filter for this architecture");
}

#endif
