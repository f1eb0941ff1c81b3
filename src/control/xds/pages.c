#include "control/xds/pages.h"

#include "base/buffer.h"

/* Neighbours in the catalog's `by_age`, which they stay: resources join that list only at its end. */
struct page {
    struct list link;
    struct resource *first, *last;
    struct blob *encoding;
};

static struct resource *resource_at(const struct list *link)
{
    return CONTAINER_OF(link, struct resource, link);
}

static struct page *page_make(struct catalog *catalog, struct resource *first)
{
    struct page *page = NEW(struct page);
    page->first = first;
    AUTO_BUFFER struct buffer bytes = {0};
    const struct list *at = &first->link;
    for (int i = 0; i < PAGE_MAX_RESOURCES && at != &catalog->by_age && !resource_at(at)->page; i++, at = at->next) {
        page->last = resource_at(at);
        page->last->page = page;
        buffer_add(&bytes, blob_slice(page->last->encoding));
    }
    page->encoding = blob_new(buffer_slice(&bytes));
    list_append(&catalog->pages, &page->link);
    return page;
}

void pages_visit_all(struct catalog *catalog, void (*add)(void *context, struct blob *piece), void *context)
{
    for (const struct list *at = catalog->by_age.next; at != &catalog->by_age;) {
        struct resource *first = resource_at(at);
        const struct page *page = first->page ? first->page : page_make(catalog, first);
        add(context, page->encoding);
        at = page->last->link.next;
    }
}

void page_discard(struct page *page)
{
    if (!page)
        return;
    for (const struct list *at = &page->first->link; at != page->last->link.next; at = at->next)
        resource_at(at)->page = NULL;
    list_remove(&page->link);
    blob_unref(page->encoding);
    free(page);
}

bool pages_discard_idle(struct catalog *catalog)
{
    LIST_FOR_EACH (struct page, page, &catalog->pages, link) {
        if (!blob_is_shared(page->encoding))
            page_discard(page);
    }
    return !list_is_empty(&catalog->pages);
}
