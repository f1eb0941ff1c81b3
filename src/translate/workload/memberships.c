#include "translate/workload/memberships.h"

#include <stdlib.h>

/* The most that the tags, lengths and numbers take in protobuf. */
enum { MEMBERSHIP_FRAMING = 16, PORT_SIZE = 10 };

static size_t count_fitting(const struct membership *memberships, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size += MEMBERSHIP_FRAMING + strlen(memberships[i].service_key) + (size_t)memberships[i].port_count * PORT_SIZE;
        if (size > MAX_MEMBERSHIPS_SIZE)
            return i;
    }
    return count;
}

static bool is_in(const char *namespace, const struct membership *membership)
{
    size_t len = strlen(namespace);
    return strncmp(membership->service_key, namespace, len) == 0 && membership->service_key[len] == '/';
}

static int compare_claims(const void *left, const void *right, void *namespace)
{
    const struct membership *a = left, *b = right;
    int order = is_in(namespace, b) - is_in(namespace, a);
    return order != 0 ? order : strcmp(a->service_key, b->service_key);
}

size_t memberships_fit(const char *namespace, struct membership *memberships, size_t count)
{
    if (count_fitting(memberships, count) == count)
        return count;
    qsort_r(memberships, count, sizeof(*memberships), compare_claims, (void *)namespace);
    return count_fitting(memberships, count);
}
