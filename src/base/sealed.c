#include "base/sealed.h"

#include "base/arena.h"
#include "base/text.h"

#include <stdalign.h>
#include <stdatomic.h>

enum { SHARED_TEXTS = 8, MAX_LENT_LEN = KIB }; /* Both bound a search. */

/* The items follow the header, and the texts follow the items, so that no text is padded. */
struct header {
    const void *lender;
    atomic_uint references;
    uint16_t lent_at, lent_len; /* The texts that a borrower may search. */
};

struct sealer {
    char *items, *texts; /* NULL while measuring, when the copy goes to `scratch`. */
    size_t items_len, texts_len;
    const void *lender;
    struct arena scratch;
    struct slice recent[SHARED_TEXTS];
    size_t text_count;
};

static struct header *header_of(const void *root)
{
    return (struct header *)root - 1;
}

const void *sealed_new_like(sealed_copy_fn *copy, const void *draft, const void *relative)
{
    const void *lender = relative && header_of(relative)->lender ? header_of(relative)->lender : relative;
    struct sealer measure = {.lender = lender};
    copy(&measure, draft);
    arena_done(&measure.scratch);

    struct header *header = xmalloc(sizeof(*header) + measure.items_len + measure.texts_len);
    header->lender = sealed_hold(lender);
    atomic_init(&header->references, 1);
    header->lent_at = (uint16_t)measure.items_len;
    header->lent_len = measure.items_len <= UINT16_MAX ? (uint16_t)min_size(measure.texts_len, MAX_LENT_LEN) : 0;
    char *items = (char *)(header + 1);
    return copy(&(struct sealer){.items = items, .texts = items + measure.items_len, .lender = lender}, draft);
}

const void *sealed_new(sealed_copy_fn *copy, const void *draft)
{
    return sealed_new_like(copy, draft, NULL);
}

const char *sealed_new_text(const char *text)
{
    size_t size = strlen(text) + 1;
    struct header *header = xmalloc(sizeof(*header) + size);
    *header = (struct header){.references = 1};
    return memcpy(header + 1, text, size);
}

const void *sealed_hold(const void *root)
{
    if (root)
        atomic_fetch_add_explicit(&header_of(root)->references, 1, memory_order_relaxed);
    return root;
}

void sealed_release(const void *root)
{
    while (root && atomic_fetch_sub_explicit(&header_of(root)->references, 1, memory_order_acq_rel) == 1) {
        struct header *header = header_of(root);
        root = header->lender;
        free(header);
    }
}

const void *sealer_lender(const struct sealer *sealer)
{
    return sealer->lender;
}

void *sealer_items(struct sealer *sealer, const void *items, size_t count, size_t size)
{
    if (count == 0)
        return NULL;
    void *copy = sealer->items ? sealer->items + sealer->items_len : arena_alloc(&sealer->scratch, count, size);
    sealer->items_len += (count * size + alignof(void *) - 1) & ~(alignof(void *) - 1);
    return memcpy(copy, items, count * size);
}

/* Room for a text of `len` bytes, which the caller fills before it asks for another. */
static char *new_text(struct sealer *sealer, size_t len)
{
    char *copy = sealer->texts ? sealer->texts + sealer->texts_len : arena_alloc(&sealer->scratch, len + 1, 1);
    sealer->texts_len += len + 1;
    sealer->recent[sealer->text_count++ % SHARED_TEXTS] = slice_of(copy, len);
    return copy;
}

const char *sealer_text(struct sealer *sealer, const char *text)
{
    if (text_is_empty(text))
        return "";
    size_t len = strlen(text);
    for (const struct slice *earlier = sealer->recent; earlier < sealer->recent + SHARED_TEXTS; earlier++) {
        const char *tail = earlier->len >= len ? (const char *)earlier->data + earlier->len - len : "";
        if (tail[0] == text[0] && strcmp(tail, text) == 0)
            return tail;
    }
    const struct header *lender = sealer->lender ? header_of(sealer->lender) : NULL;
    const char *lent =
        lender ? memmem((const char *)sealer->lender + lender->lent_at, lender->lent_len, text, len + 1) : NULL;
    return lent ? lent : memcpy(new_text(sealer, len), text, len + 1);
}

const char *sealer_text_or(struct sealer *sealer, const char *text, const char *fallback)
{
    return text_equal(text_or(text, fallback), fallback) ? fallback : sealer_text(sealer, text);
}

const char *const *sealer_texts(struct sealer *sealer, const char *const *texts, size_t count)
{
    const char **copy = SEALER_COPY(sealer, texts, count);
    for (size_t i = 0; i < count; i++)
        copy[i] = sealer_text(sealer, texts[i]);
    return copy;
}

const char *sealer_path(struct sealer *sealer, const char *first, const char *second)
{
    first = text_or(first, "");
    second = text_or(second, "");
    char *path = new_text(sealer, strlen(first) + 1 + strlen(second));
    stpcpy(stpcpy(stpcpy(path, first), "/"), second);
    return path;
}
