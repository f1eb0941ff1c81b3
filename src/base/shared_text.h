/* Text with a count of its holders, for when thousands would each keep the same copy. It is not atomic. */
#pragma once

#include "base/memory.h"

const char *shared_text_new(const char *text) ALLOCATES;
/* Both take only what shared_text_new returned. The second also takes NULL. */
const char *shared_text_hold(const char *shared);
void shared_text_release(const char *shared);
