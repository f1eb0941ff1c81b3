/* Intrusive circular lists. A head and a member are the same type, and both need list_init first. */
#pragma once

#include "base/macros.h"

#include <stdbool.h>

struct list {
    struct list *next;
    struct list *prev;
};

static inline void list_init(struct list *list)
{
    list->next = list->prev = list;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

static inline bool list_is_linked(const struct list *member)
{
    return member->next != member;
}

static inline void list_append(struct list *head, struct list *member)
{
    member->prev = head->prev;
    member->next = head;
    head->prev->next = member;
    head->prev = member;
}

/* Harmless on a member that is in no list. */
static inline void list_remove(struct list *member)
{
    member->prev->next = member->next;
    member->next->prev = member->prev;
    list_init(member);
}

/* Unlinks and returns the first member, or NULL. */
static inline struct list *list_pop(struct list *head)
{
    struct list *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    first->next->prev = head;
    list_init(first);
    return first;
}

/* Moves every member of `from` to the end of `to`. */
static inline void list_move_all(struct list *to, struct list *from)
{
    if (list_is_empty(from))
        return;
    from->next->prev = to->prev;
    to->prev->next = from->next;
    from->prev->next = to;
    to->prev = from->prev;
    list_init(from);
}

/* The body may remove `item`, but no other member. */
#define LIST_FOR_EACH(type, item, head, field)                                                                         \
    for (type * (item), *item##_at = (void *)(head)->next, *item##_next;                                               \
         (void *)item##_at != (const void *)(head) &&                                                                  \
         ((item) = CONTAINER_OF(item##_at, type, field), item##_next = (void *)(item)->field.next, true);              \
         item##_at = item##_next)
