#include "cli/view/remotes.h"

#include "cli/view/parts.h"
#include "translate/multi/imports.h"

static struct error *ask_replica(struct view *view, const struct parts *parts, const struct part *replica)
{
    AUTO_JSON json_t *errors = json_object();
    AUTO_JSON json_t *answers = parts_gather(parts, &(struct part_list){&replica, .len = 1}, "/debug/imports", errors);
    const json_t *answer = json_object_get(answers, replica->name);
    return answer ? imports_load(view->translator, answer) : error_new(EIO, "%s", JSON_TEXT(errors, replica->name));
}

static struct error *ask_control_plane(struct view *view)
{
    AUTO_PARTS struct parts parts = {0};
    TRY(parts_find(&parts, &view->site));
    AUTO_VECTOR struct part_list replicas =
        parts_select_own_control(&parts, translator_get_settings(view->translator)->revision);
    struct error *error = error_new(ENOENT, "the control plane is not running");
    for (size_t i = 0; error && i < replicas.len; i++) {
        error_free(error);
        error = ask_replica(view, &parts, replicas.items[i]);
    }
    return error;
}

void view_add_remotes(struct view *view)
{
    if (view->site.planned || !translator_get_settings(view->translator)->multi_network)
        return;
    AUTO_ERROR struct error *error = ask_control_plane(view);
    if (error)
        command_warn("leaving other clusters out of account: %s", error->text);
}
