/* What is invalid, not enforced as written, or without effect. The translator knows most of it. */
#include "cli/analyze/analysis.h"

#include "cli/manifests.h"

#define NEEDS_WAYPOINT "match only identities, addresses and ports, or move the rule to a waypoint's policy"

static const struct finding_type by_cause[] = {
    [NOTICE_INVALID] = {"IST0106", FINDING_ERROR, "mend the field"},
    [NOTICE_HTTP_IN_ALLOW] = {"LAT0101", FINDING_ERROR, NEEDS_WAYPOINT},
    [NOTICE_HTTP_IN_DENY] = {"LAT0102", FINDING_WARNING, NEEDS_WAYPOINT},
    [NOTICE_HTTP_ONLY_DENY] = {"LAT0103", FINDING_ERROR, NEEDS_WAYPOINT},
    [NOTICE_NOT_ENFORCED] = {"LAT0104", FINDING_WARNING, "change the field, or delete the object"},
    [NOTICE_APPROXIMATED] = {"LAT0105", FINDING_WARNING, "write the values out in full"},
    [NOTICE_NEVER_MATCHES] = {"LAT0106", FINDING_WARNING, "write a principal as cluster.local/ns/NAMESPACE/sa/ACCOUNT"},
    [NOTICE_DRY_RUN] = {"LAT0107", FINDING_INFO, "remove the annotation to enforce it"},
    [NOTICE_IGNORED] = {"LAT0108", FINDING_WARNING, "mend the field, or remove it"},
    [NOTICE_WAYPOINT] = {"IST0171", FINDING_WARNING, "deploy that waypoint, which takes istiod, or stop naming it"},
    [NOTICE_DISPLACED] = {"LAT0109", FINDING_WARNING, "remove the conflict, or add what is missing"},
};

static const struct finding_type ignored_kind_in_use = {"LAT0110", FINDING_WARNING,
                                                        "delete it, unless it is for Envoys that istiod serves"};

static void add_notice(void *findings, const struct notice *notice)
{
    findings_add(findings, &by_cause[notice->cause], place_in(notice->object, notice->field), "%s", notice->text);
}

static void add_ignored(struct analysis *analysis, struct place place)
{
    findings_add(&analysis->findings, &ignored_kind_in_use, place, "Lateen does not act on this kind");
}

static struct error *add_ignored_object(void *context, enum kind kind, json_t *object)
{
    struct analysis *analysis = context;
    if (translator_is_addressed_by(analysis->view.translator, object))
        add_ignored(analysis, place_in(object_ref_of(kind, object), NULL));
    return NULL;
}

static void check_manifests(struct analysis *analysis, const struct manifest_set *manifests)
{
    VECTOR_FOR_EACH (invalid, &manifests->invalid) {
        struct place place = place_in(invalid->ref, invalid->field);
        place.file = invalid->file;
        place.line = invalid->line;
        findings_add(&analysis->findings, &by_cause[NOTICE_INVALID], place, "%s", invalid->cause);
    }
    VECTOR_FOR_EACH (skipped, &manifests->skipped) {
        if (manifest_is_ignored(skipped))
            add_ignored(analysis, (struct place){skipped->kind, skipped->namespace, skipped->name, NULL, skipped->file,
                                                 skipped->line});
    }
}

void check_what_is_ignored(struct analysis *analysis, const char *namespace)
{
    const struct view *view = &analysis->view;
    check_manifests(analysis, &view->site.manifests);
    translator_all_notices(view->translator, add_notice, &analysis->findings);
    const struct mesh_config *config = translator_get_settings(view->translator)->config;
    for (size_t i = 0; config && i < config->ignored.len; i++)
        findings_add(&analysis->findings, &(struct finding_type){"LAT0111", FINDING_INFO, "remove it, or leave it"},
                     place_in(object_ref_of(KIND_CONFIG_MAP, view->config_map), "data.mesh"), "%s has no effect",
                     config->ignored.items[i]);
    for (int i = 0; view->site.cluster && i < IGNORED_KIND_COUNT; i++) {
        const struct store_query query = {.kind = ignored_kind(i), .namespace = namespace};
        AUTO_ERROR struct error *error = site_list(&view->site, &query, add_ignored_object, analysis);
        if (error)
            command_warn("leaving %s out of account: %s", kind_info(query.kind)->plural, error->text);
    }
}
