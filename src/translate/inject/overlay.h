/* Kubernetes' strategic merge, as far as containers and volumes need it. Pure. */
#pragma once

#include "base/json.h"

/* Changes the object `base`, with copies from `over`, which may be NULL. A null removes a field. */
void overlay_object(json_t *base, const json_t *over);
/* Each item of `over` joins the list at `field` of `parent`, or is laid over the item that has the same `key`. */
void overlay_list(json_t *parent, const char *field, const char *key, const json_t *over);
