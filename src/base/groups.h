/* Intrusive lists by name. A group exists while it has members, and joining or leaving one takes constant time.
 * Zeroed is empty, and it frees itself as it becomes so. */
#pragma once

#include "base/list.h"
#include "base/map.h"

struct group;

struct groups {
    struct map by_name;
};

/* Zeroed is in no group. It must not move while it is in one. */
struct group_member {
    struct list link;
    struct group *group;
};

/* Joins at the end. The name is copied. */
void groups_join(struct groups *groups, struct group_member *member, const char *name);
/* Joins ahead of the first member that it `precedes`. */
void groups_join_in_order(struct groups *groups, struct group_member *member, const char *name,
                          bool (*precedes)(const struct group_member *a, const struct group_member *b));
void groups_leave(struct groups *groups, struct group_member *member); /* Harmless if it is in none. */

/* Both give NULL at the end. */
struct group_member *groups_first(const struct groups *groups, const char *name);
struct group_member *groups_next(const struct group_member *member);

/* `field` is the member within `type`. The body must not change the group. */
#define GROUP_FOR_EACH(type, item, groups, name, field)                                                                \
    for (type * (item), *item##_at = (void *)groups_first(groups, name);                                               \
         item##_at && ((item) = CONTAINER_OF(item##_at, type, field), true);                                           \
         item##_at = (void *)groups_next(&(item)->field))
