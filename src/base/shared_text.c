#include "base/shared_text.h"

#include <string.h>

struct shared_text {
    size_t holders;
    char text[];
};

const char *shared_text_new(const char *text)
{
    size_t size = strlen(text) + 1;
    struct shared_text *shared = xmalloc(sizeof(*shared) + size);
    shared->holders = 1;
    return memcpy(shared->text, text, size);
}

const char *shared_text_hold(const char *shared)
{
    CONTAINER_OF(shared, struct shared_text, text)->holders++;
    return shared;
}

void shared_text_release(const char *shared)
{
    if (shared && --CONTAINER_OF(shared, struct shared_text, text)->holders == 0)
        free(CONTAINER_OF(shared, struct shared_text, text));
}
