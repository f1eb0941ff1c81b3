/* What a role gives up before it reads a byte from the network. SECURITY.md has the reasons. */
#pragma once

enum hardened_role { HARDENED_CONTROL, HARDENED_AGENT, HARDENED_HOLD, HARDENED_PROXY, HARDENED_SIDECAR };

/* Call it before any thread starts. A step that the kernel refuses is logged and left out: a node without its proxy is
 * worse than one whose proxy has only its container around it. */
void harden(enum hardened_role role);
