/* Intrusive doubly linked lists. */
#pragma once

#include <stddef.h>

/** The structure of type `type` whose member `member` is at `pointer`. */
#define Q8_OWNER(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

typedef struct q8_link {
    struct q8_link *previous, *next;
} q8_link;

/** Empty when zeroed. */
typedef struct {
    q8_link *first, *last;
    size_t count;
} q8_list;

/** Inserts `link` before `next`, or at the end if that is NULL. */
static inline void q8_list_insert(q8_list *list, q8_link *link, q8_link *next)
{
    *link = (q8_link){next ? next->previous : list->last, next};
    *(link->previous ? &link->previous->next : &list->first) = link;
    *(next ? &next->previous : &list->last) = link;
    list->count++;
}

static inline void q8_list_append(q8_list *list, q8_link *link)
{
    q8_list_insert(list, link, NULL);
}

static inline void q8_list_remove(q8_list *list, q8_link *link)
{
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
    list->count--;
}

/** Removes the first link, of which there is one. */
static inline q8_link *q8_list_pop(q8_list *list)
{
    q8_link *link = list->first;
    q8_list_remove(list, link);
    return link;
}

static inline void q8_list_move_to_end(q8_list *list, q8_link *link)
{
    q8_list_remove(list, link);
    q8_list_append(list, link);
}
