#include "cli/inject/tags.h"
#include "cli/table.h"
#include "cli/view/site.h"
#include "kube/conventions/injectors.h"
#include "kube/schema/formats.h"

#include <stdio.h>

static struct error *set(const struct store_choice *choice, const struct tag *tag, bool overwrites)
{
    AUTO(cluster_free) struct cluster *cluster = NULL;
    TRY(cluster_open(choice, &cluster));
    TRY(tag_set(cluster, tag, overwrites));
    printf("New pods in namespaces labelled " REVISION_KEY "=%s get the sidecar of revision %s. Restart the others.\n",
           tag->name, tag->revision);
    return NULL;
}

static int command_set(int argc, char **argv)
{
    struct store_choice choice = {0};
    struct tag tag = {.system_namespace = DEFAULT_SYSTEM_NAMESPACE};
    bool overwrites = false;
    const struct flag flags[] = {
        {"revision", 'r', "NAME", "The revision that the tag is to name", .text = &tag.revision},
        {"overwrite", 0, NULL, "Move a tag that names another", .boolean = &overwrites},
        CLUSTER_FLAGS(&choice),
        SYSTEM_NAMESPACE_FLAG(&tag.system_namespace),
        {0},
    };
    const struct usage usage = {
        .name = "lateen tag set",
        .operands = "TAG",
        .description = "Has a revision inject the pods and namespaces that are labelled istio.io/rev=TAG.",
        .example = "lateen tag set stable --revision next --overwrite",
        .flags = flags,
        .min_operands = 1,
        .max_operands = 1,
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    tag.name = arguments.operands[0];
    if (!tag.revision)
        return command_misused(&usage, "say which revision, with --revision");
    if (format_dns_label(tag.name) || format_dns_label(tag.revision) || format_dns_label(tag.system_namespace))
        return command_misused(&usage,
                               "a tag, a revision or a namespace has up to 63 lower-case letters, digits and '-'");
    return command_failed(set(&choice, &tag, overwrites));
}

static void print_table(const json_t *rows)
{
    AUTO_TABLE struct table table = {0};
    TABLE_ADD(&table, "TAG", "REVISION", "NAMESPACES");
    JSON_FOR_EACH (row, rows) {
        AUTO_FREE char *namespaces = table_join(JSON_AT(row, "namespaces"));
        TABLE_ADD(&table, JSON_TEXT(row, "tag"), JSON_TEXT(row, "revision"), namespaces);
    }
    table_sort(&table);
    table_print(&table);
}

static struct error *list(const struct store_choice *choice, void (*print)(const json_t *rows))
{
    AUTO(cluster_free) struct cluster *cluster = NULL;
    AUTO_JSON json_t *tags = NULL, *rows = json_array();
    TRY(cluster_open(choice, &cluster));
    TRY(tags_list(cluster, &tags));
    JSON_FOR_EACH (tag, tags) {
        const char *name = object_label(tag, TAG_KEY);
        json_t *namespaces = NULL;
        TRY(tag_list_namespaces(cluster, name, &namespaces));
        json_array_append_new(rows, json_pack("{ss ss so}", "tag", name, "revision", object_label(tag, REVISION_KEY),
                                              "namespaces", namespaces));
    }
    print(rows);
    return NULL;
}

static int command_list(int argc, char **argv)
{
    struct store_choice choice = {0};
    const char *output = "text";
    const struct flag flags[] = {CLUSTER_FLAGS(&choice), OUTPUT_FLAG(&output), {0}};
    const struct usage usage = {
        .name = "lateen tag list",
        .description = "Lists the tags, with the revision that each names and the namespaces that use it.",
        .example = "lateen tag list",
        .flags = flags,
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    return command_failed(list(&choice, text_equal(output, "json") ? command_print_json : print_table));
}

static struct error *remove_unless_used(const struct store_choice *choice, const char *name, bool is_confirmed)
{
    AUTO(cluster_free) struct cluster *cluster = NULL;
    AUTO_JSON json_t *namespaces = NULL;
    TRY(cluster_open(choice, &cluster));
    TRY(tag_list_namespaces(cluster, name, &namespaces));
    AUTO_FREE char *users = table_join(namespaces);
    if (*users && !is_confirmed)
        return error_new(EBUSY, "new pods in %s would start with no sidecar; relabel them, or give --yes", users);
    TRY(tag_remove(cluster, name));
    printf("The tag %s is removed.\n", name);
    return NULL;
}

static int command_remove(int argc, char **argv)
{
    struct store_choice choice = {0};
    bool is_confirmed = false;
    const struct flag flags[] = {
        {"yes", 'y', NULL, "Remove it even if namespaces are labelled with it", .boolean = &is_confirmed},
        CLUSTER_FLAGS(&choice),
        {0},
    };
    const struct usage usage = {
        .name = "lateen tag remove",
        .operands = "TAG",
        .description = "Removes a tag. Pods that have a sidecar keep it.",
        .example = "lateen tag remove canary",
        .flags = flags,
        .min_operands = 1,
        .max_operands = 1,
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    if (format_dns_label(arguments.operands[0]))
        return command_misused(&usage, "a tag has up to 63 lower-case letters, digits and '-'");
    return command_failed(remove_unless_used(&choice, arguments.operands[0], is_confirmed));
}

int command_tag(int argc, char **argv)
{
    static const struct command commands[] = {
        {"set", "Create a tag, or move it to another revision", command_set},
        {"list", "List the tags", command_list},
        {"remove", "Remove a tag", command_remove},
    };
    static const struct usage usage = {
        .name = "lateen tag",
        .description =
            "A tag is a second name for a revision. Moving it moves the namespaces that are labelled with it.",
        .example = "lateen tag set stable --revision next --overwrite",
    };
    return command_dispatch(&usage, commands, ARRAY_LEN(commands), argc, argv);
}
