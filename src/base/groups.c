#include "base/groups.h"

#include "base/memory.h"

struct group {
    struct list members;
    char name[];
};

void groups_join(struct groups *groups, struct group_member *member, const char *name)
{
    struct group *group = map_get_text(&groups->by_name, name);
    if (!group) {
        size_t size = strlen(name) + 1;
        group = xmalloc(sizeof(*group) + size);
        list_init(&group->members);
        map_put_text(&groups->by_name, memcpy(group->name, name, size), group);
    }
    member->group = group;
    list_append(&group->members, &member->link);
}

void groups_join_in_order(struct groups *groups, struct group_member *member, const char *name,
                          bool (*precedes)(const struct group_member *a, const struct group_member *b))
{
    struct group_member *next = groups_first(groups, name);
    while (next && !precedes(member, next))
        next = groups_next(next);
    if (!next) {
        groups_join(groups, member, name);
        return;
    }
    member->group = next->group;
    list_append(&next->link, &member->link); /* In a ring, the end of a list is just before its head. */
}

void groups_leave(struct groups *groups, struct group_member *member)
{
    struct group *group = TAKE_PTR(member->group);
    if (!group)
        return;
    list_remove(&member->link);
    if (list_is_empty(&group->members))
        free(map_remove_text(&groups->by_name, group->name));
}

static struct group_member *member_after(const struct group *group, const struct list *link)
{
    return link->next == &group->members ? NULL : CONTAINER_OF(link->next, struct group_member, link);
}

struct group_member *groups_first(const struct groups *groups, const char *name)
{
    const struct group *group = map_get_text(&groups->by_name, name);
    return group ? member_after(group, &group->members) : NULL;
}

struct group_member *groups_next(const struct group_member *member)
{
    return member_after(member->group, &member->link);
}
