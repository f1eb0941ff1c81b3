#include "proxy/settings/log_scopes.h"

#include "base/text.h"

#define INNER_SCOPES "admin audit certificates dns handover net netns pods policy probes proxy xds zds"
#define ALL_SCOPES "access " INNER_SCOPES

/* A module stands for those below it too. */
static const struct {
    const char *module;
    const char *scopes;
} modules[] = {
    {"ztunnel::admin", "admin"},           {"ztunnel::app", "proxy"},      {"ztunnel::dns", "dns"},
    {"ztunnel::identity", "certificates"}, {"ztunnel::inpod", "pods zds"}, {"ztunnel::proxy", "proxy"},
    {"ztunnel::rbac", "policy"},           {"ztunnel::state", "policy"},   {"ztunnel::xds", "xds"},
};

static bool is_own(struct slice scope)
{
    for (struct slice rest = SLICE_LITERAL("all default " ALL_SCOPES), own; slice_take_field(&rest, ' ', &own);) {
        if (slice_equal(own, scope))
            return true;
    }
    return false;
}

static const char *scopes_of_module(struct slice path)
{
    for (size_t i = 0; i < ARRAY_LEN(modules); i++) {
        struct slice rest = path;
        if (slice_take_prefix(&rest, modules[i].module) && (rest.len == 0 || slice_starts_with(rest, "::")))
            return modules[i].scopes;
    }
    return NULL;
}

static void add_rules(const char *scopes, struct slice level, struct buffer *filter)
{
    for (struct slice rest = slice_of_text(scopes), scope; slice_take_field(&rest, ' ', &scope);)
        buffer_printf(filter, "%.*s=%.*s,", SLICE_ARGS(scope), SLICE_ARGS(level));
}

void log_scopes_translate(const char *list, struct buffer *filter, struct buffer *notes)
{
    /* The last rule for a scope wins, and in ztunnel the most specific, so those for its whole program go first. */
    AUTO_BUFFER struct buffer specific = {0};
    for (struct slice rest = slice_of_text(list), rule; slice_take_field(&rest, ',', &rule);) {
        struct slice level = rule = slice_trim(rule), scope = {0};
        if (!slice_contains(rule, '=') && (slice_is(rule, "ztunnel") || scopes_of_module(rule))) {
            scope = rule;
            level = SLICE_LITERAL("trace");
        } else if (!slice_take_until(&level, '=', &scope)) {
            slice_take_until(&level, ':', &scope);
        }
        const char *scopes = scopes_of_module(scope);
        if (slice_is(scope, "ztunnel"))
            add_rules(INNER_SCOPES, level, filter);
        else if (scopes)
            add_rules(scopes, level, &specific);
        else
            buffer_printf(&specific, "%.*s,", SLICE_ARGS(rule));
        if (scope.len > 0 && !scopes && !slice_is(scope, "ztunnel") && !is_own(scope)) {
            buffer_add_text(notes, "the log scope ");
            text_add_quoted(notes, scope);
            buffer_add_text(notes, " matches nothing; the proxy has: " ALL_SCOPES "\n");
        }
    }
    buffer_add(filter, buffer_slice(&specific));
}
