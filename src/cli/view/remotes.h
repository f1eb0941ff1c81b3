/* What remote clusters contribute to a view. Only the control plane has their credentials, so it is asked. */
#pragma once

#include "cli/view/view.h"

/* Before the translator's first flush. If no replica answers, it warns, and the view has this cluster only. */
void view_add_remotes(struct view *view);
