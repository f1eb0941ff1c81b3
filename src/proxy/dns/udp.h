/* DNS over UDP, for one address family of one pod. */
#pragma once

#include "proxy/dns/pod.h"

struct dns_udp;

struct error *dns_udp_new(struct dns_pod *pod, int family, struct dns_udp **ret) MUST_USE;
void dns_udp_free(struct dns_udp *udp); /* Accepts NULL. */
void dns_udp_drain(struct dns_udp *udp);
