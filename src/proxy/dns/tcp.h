/* DNS over TCP (RFC 7766), for one address family of one pod. */
#pragma once

#include "proxy/dns/pod.h"

struct dns_tcp;

struct error *dns_tcp_new(struct dns_pod *pod, int family, struct dns_tcp **ret) MUST_USE;
void dns_tcp_free(struct dns_tcp *tcp); /* Accepts NULL. */
void dns_tcp_drain(struct dns_tcp *tcp);
