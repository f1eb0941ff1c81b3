#include "cli/install/releases.h"

#include "base/text.h"
#include "cli/install/values.h"
#include "cli/names.h"
#include "kube/schema/formats.h"

#define MAIN_NAME "lateen"

static const char *const node_parts[] = {"agent", "proxy"};

const char *release_revision(const json_t *release)
{
    return text_or(JSON_TEXT(release, "values", "revision"), DEFAULT_REVISION);
}

bool release_has(const json_t *release, const char *part)
{
    return !json_is_false(JSON_AT(release, "values", part, "enabled"));
}

bool release_has_node_parts(const json_t *release)
{
    return release_has(release, "agent") || release_has(release, "proxy");
}

/* A further revision has the value too, as a copy, and the chart ignores it there. */
bool release_has_gateway(const json_t *release)
{
    bool is_first = text_equal(release_revision(release), DEFAULT_REVISION) &&
                    !text_equal(JSON_TEXT(release, "name"), MAIN_NAME "-" DEFAULT_REVISION);
    return json_is_true(JSON_AT(release, "values", "gateway", "enabled")) &&
           (is_first || release_has_node_parts(release));
}

char *release_control_name(const json_t *release)
{
    return name_for_revision(CONTROL_NAME, release_revision(release));
}

json_t *releases_find_main(const json_t *releases)
{
    json_t *found = NULL;
    JSON_FOR_EACH (release, releases) {
        if (release_has_node_parts(release) || (!found && text_equal(JSON_TEXT(release, "name"), MAIN_NAME)))
            found = release;
    }
    return found;
}

json_t *releases_find(const json_t *releases, const char *revision)
{
    json_t *found = NULL;
    JSON_FOR_EACH (release, releases) {
        if (text_equal(release_revision(release), revision) && (!found || release_has(release, "control")))
            found = release;
    }
    return found;
}

/* The one that the proxies use. */
static const char *active_revision(const json_t *releases)
{
    const json_t *main = releases_find_main(releases);
    return text_or(JSON_TEXT(main, "values", "proxy", "revision"), release_revision(main));
}

bool releases_have_proxies_on(const json_t *releases, const char *revision)
{
    const json_t *main = releases_find_main(releases);
    return main && (release_has(main, "proxy") || release_has_gateway(main)) &&
           !*JSON_TEXT(main, "values", "proxy", "controlAddress") && text_equal(revision, active_revision(releases));
}

/* An image with no tag follows the chart's version, which must not happen to a revision that is only a bystander. */
static json_t *copy_with_image_pinned(const json_t *release)
{
    json_t *copy = must_allocate(json_deep_copy(release)), *values = JSON_AT(copy, "values");
    if (!*JSON_TEXT(values, "image", "tag") && !text_equal(JSON_TEXT(release, "app_version"), LATEEN_VERSION))
        values_set(values, "image.tag", json_string(JSON_TEXT(release, "app_version")));
    return copy;
}

json_t *release_without_control(const json_t *release)
{
    json_t *copy = copy_with_image_pinned(release);
    values_set(JSON_AT(copy, "values"), "control.enabled", json_false());
    return copy;
}

static json_t *image_of(const json_t *values)
{
    const char *digest = JSON_TEXT(values, "image", "digest");
    return json_sprintf("%s:%s%s%s", JSON_TEXT(values, "image", "repository"),
                        text_or(JSON_TEXT(values, "image", "tag"), LATEEN_VERSION), *digest ? "@" : "", digest);
}

/* A further revision starts as a copy of the active one's values. */
static json_t *first_values(const json_t *releases, const json_t *own, const struct install_wish *wish)
{
    const json_t *model = own ? own : releases_find(releases, active_revision(releases));
    json_t *values = must_allocate(json_object());
    values_merge(values, wish->fallbacks);
    if (!wish->resets_values)
        values_merge(values, JSON_AT(model, "values"));
    /* These say where the node parts stand, which only an activation changes. */
    bool is_main = own && own == releases_find_main(releases);
    if (is_main && *JSON_TEXT(own, "values", "proxy", "revision")) {
        for (size_t i = 0; i < ARRAY_LEN(node_parts); i++)
            json_object_set_new(values, node_parts[i], json_deep_copy(JSON_AT(own, "values", node_parts[i])));
    }
    return values;
}

static void move_node_parts(json_t *main, const json_t *own)
{
    json_t *values = JSON_AT(main, "values"), *value;
    const json_t *theirs = JSON_AT(own, "values");
    const char *kept =
        release_has(main, "control") ? "control crds image revision meshConfig sidecar" : "control crds image revision";
    const char *key;
    bool has_part[] = {release_has(main, node_parts[0]), release_has(main, node_parts[1])};
    json_object_foreach ((json_t *)theirs, key, value) {
        if (!words_include(kept, key))
            json_object_set_new(values, key, json_deep_copy(value));
    }
    for (size_t i = 0; i < ARRAY_LEN(node_parts); i++) {
        json_t *part = json_ensure_object(values, node_parts[i]);
        json_object_set_new(part, "enabled", json_boolean(has_part[i]));
        if (!*JSON_TEXT(part, "image"))
            json_object_set_new(part, "image", image_of(theirs));
    }
    values_set(values, "proxy.revision", json_string(release_revision(own)));
}

static json_t *plan_activation(const json_t *main, const json_t *own, bool is_main)
{
    json_t *next = is_main ? json_deep_copy(own) : copy_with_image_pinned(main), *values = JSON_AT(next, "values");
    if (!is_main) {
        move_node_parts(next, own);
    } else if (*JSON_TEXT(values, "proxy", "revision")) {
        values_set(values, "agent.image", NULL);
        values_set(values, "proxy.image", NULL);
        values_set(values, "proxy.revision", NULL);
    }
    return next;
}

static void keep_only_control(json_t *values, const json_t *main)
{
    values_set(values, "agent.enabled", json_false());
    values_set(values, "proxy.enabled", json_false());
    values_set(values, "crds.install", json_false());
    values_set(values, "control.enabled", json_true());
    /* The chart takes a further revision to have an agent beside it. */
    if (!release_has(main, "agent") && text_equal(text_or(JSON_TEXT(values, "sidecar", "capture"), "auto"), "auto"))
        values_set(values, "sidecar.capture", json_string("init"));
}

json_t *releases_plan_install(const json_t *releases, const struct install_wish *wish)
{
    const char *active = active_revision(releases), *named = JSON_TEXT(wish->values, "revision");
    const char *revision = text_or(named, active);
    const json_t *main = releases_find_main(releases), *own = releases_find(releases, revision);
    bool is_main = !main || own == main;
    json_t *values = first_values(releases, own, wish);
    if (*named && !release_has(own, "control"))
        values_set(values, "control.enabled", json_true());
    values_merge(values, wish->values);
    values_set(values, "revision", text_equal(revision, DEFAULT_REVISION) ? NULL : json_string(revision));
    if (!is_main)
        keep_only_control(values, main);
    json_t *name = own    ? json_incref(JSON_AT(own, "name"))
                   : main ? json_sprintf(MAIN_NAME "-%s", revision)
                          : json_string(MAIN_NAME);
    json_t *first = json_pack("{so ss so}", "name", name, "app_version", LATEEN_VERSION, "values", values);
    json_t *steps = must_allocate(json_pack("[o]", first));
    if (!main || !(wish->activates || text_equal(revision, active)))
        return steps;
    AUTO_JSON json_t *second = plan_activation(main, first, is_main);
    if (wish->activates)
        values_set(JSON_AT(second, "values"), "proxy.controlAddress", NULL);
    if (!json_equal(first, second))
        json_array_append(steps, second);
    return steps;
}
