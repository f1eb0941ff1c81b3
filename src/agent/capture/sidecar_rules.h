/* The nftables script for a pod that has a sidecar, whose own traffic is known by its user and group. Pure;
 * docs/reference/sidecar.md lists the rules. */
#pragma once

#include "kube/conventions/sidecar.h"

/* It replaces whatever an earlier one wrote. */
void sidecar_rules_write(struct buffer *out, const struct sidecar_capture *capture, bool ipv6);
