#include "control/settings.h"

bool is_trusted_node_account(const struct control_settings *settings, const struct token_owner *caller)
{
    AUTO_FREE char *account = xasprintf("%s/%s", caller->namespace, caller->service_account);
    return text_list_contains(&settings->trusted_node_accounts, account);
}

char *name_for_revision(const char *name, const char *revision)
{
    return text_equal(text_or(revision, "default"), "default") ? xstrdup(name) : xasprintf("%s-%s", name, revision);
}
