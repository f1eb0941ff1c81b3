/* A catalog's resources, joined into runs that all who need the whole catalog share. No I/O.
 *
 * A response holds a pointer to each of its pieces until it has gone. If those were single resources, proxies that
 * connect together would cost their number times the size of the mesh. A change discards only the page that it is on.
 */
#pragma once

#include "control/xds/catalog.h"

enum { PAGE_MAX_RESOURCES = 64 };

/* Calls `add` with pieces that together hold each live resource once. They are borrowed. */
void pages_visit_all(struct catalog *catalog, void (*add)(void *context, struct blob *piece), void *context);
/* Must precede any change to a resource that is on it. Accepts NULL. */
void page_discard(struct page *page);
/* Frees the pages that no response holds. Says whether any are left. */
bool pages_discard_idle(struct catalog *catalog);
