/* Where an API server is, and how to prove to it who we are. Plain data: files that it names are read, and programs
 * run, only when a request needs them. */
#pragma once

#include "base/json.h"
#include "kube/api/access/url.h"
#include "net/http2/stream.h"

#define SERVICE_ACCOUNT_DIRECTORY "/var/run/secrets/kubernetes.io/serviceaccount"

/* In this file, a string that is not set is NULL. */
struct file_or_text {
    const char *file;
    const char *text;
};

enum exec_terminal { EXEC_TERMINAL_IF_AVAILABLE, EXEC_TERMINAL_NEVER, EXEC_TERMINAL_ALWAYS };

/* A program that prints an ExecCredential. */
struct exec_config {
    struct text_list arguments; /* The command first. Empty if there is no such program. */
    struct text_list variables; /* "NAME=value" */
    const char *api_version;
    const char *install_hint;
    enum exec_terminal terminal;
    json_t *cluster; /* What it is told about the cluster, or NULL. */
};

/* Zeroed is empty. */
struct api_access {
    struct arena arena;
    const char *origin; /* For people: `context "prod" of /home/ann/.kube/config`. */

    struct server_url server;
    const char *expected_host;
    struct file_or_text roots;
    bool trusts_anyone;
    struct http_proxy proxy;

    struct file_or_text token; /* The text serves until the file can be read. */
    struct file_or_text certificate, key;
    struct exec_config exec;
    VECTOR(struct http2_header) headers; /* For impersonation and passwords. */
};

void api_access_done(struct api_access *access);
#define AUTO_API_ACCESS __attribute__((cleanup(api_access_done)))

/* Uses the first that is there of: `kubeconfig`, $KUBECONFIG, ~/.kube/config, and the service account of this pod,
 * which is mounted at `account_directory`. `kubeconfig` and `context` may be NULL. An error is ENXIO if none is there,
 * and otherwise EINVAL. */
struct error *api_access_find(struct api_access *out, const char *kubeconfig, const char *context,
                              const char *account_directory) MUST_USE;
