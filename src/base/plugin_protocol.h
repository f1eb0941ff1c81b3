/* How the CNI plugin asks the agent about a pod. The two are upgraded apart, so both ignore fields that they do not
 * know, and the version changes only when that is not enough.
 *
 * A connection to the SOCK_SEQPACKET socket carries one JSON packet each way:
 *   {"version": 1, "command": "add", "namespace": "shop", "name": "cart-0", "uid": "<or empty>",
 *    "container": "<CNI_CONTAINERID>", "netns": "<path on the host>", "ips": ["10.0.0.7"]}
 *   {"version": 1, "ok": true}  or  {"version": 1, "ok": false, "error": "<for people>"}
 * The command "del" has no "netns" or "ips". Each side talks only to root and to its own user. */
#pragma once

#define PLUGIN_NAME "lateen-cni"
/* The same program. As a plugin of this type it refuses every pod that it would otherwise ask about. */
#define PLUGIN_HOLD_NAME "lateen-hold"
/* While this lies beside the installed plugin, the node is released from the mesh. */
#define PLUGIN_GLASS_FILE "lateen-cni.glass-broken"
/* Oldest first. */
#define PLUGIN_CNI_VERSIONS "0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"

/* Where Istio's chart mounts a directory of the host. */
#define PLUGIN_DEFAULT_RUN_DIR "/var/run/istio-cni"
#define PLUGIN_SOCKET_NAME "lateen-agent.sock"

enum {
    PLUGIN_PROTOCOL_VERSION = 1,
    PLUGIN_MAX_MESSAGE = 32768, /* Room for the longest path and some 500 addresses. */
    /* The agent answers within this time, if only to give up. The plugin waits a little longer. */
    PLUGIN_ANSWER_LIMIT_MS = 25000,
};
