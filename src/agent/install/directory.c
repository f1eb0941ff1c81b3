#include "agent/install/directory.h"

#include "base/file.h"
#include "base/plugin_protocol.h"

#include <sys/stat.h>

#define MAX_FILE_SIZE MIB
/* Istio's agent keeps a copy of the primary here, which nothing updates once that agent has gone. */
#define ISTIO_OWN_FILE "02-istio-cni.conflist"

struct conf_file {
    char *name, *path;
    json_t *config; /* One of these two is NULL. */
    struct error *fault;
};

/* In the runtime's order. */
struct conf_files VECTOR_BODY(struct conf_file);

static void conf_files_done(struct conf_files *files)
{
    VECTOR_FOR_EACH (file, files) {
        free(file->name);
        free(file->path);
        json_decref(file->config);
        error_free(file->fault);
    }
    VECTOR_DONE(files);
}
#define AUTO_CONF_FILES __attribute__((cleanup(conf_files_done)))

static bool is_list(const char *name)
{
    return slice_ends_with(slice_of_text(name), ".conflist");
}

static struct error *read_config(const char *path, json_t **ret)
{
    AUTO_BUFFER struct buffer text = {0};
    TRY(file_read(path, MAX_FILE_SIZE, &text));
    return error_wrap(cni_config_parse(buffer_slice(&text), ret), "%s", path);
}

static struct error *read_files(const char *directory, struct conf_files *out)
{
    AUTO_TEXT_LIST struct text_list names = {0};
    TRY(file_list_directory(directory, &names));
    VECTOR_FOR_EACH (name, &names) {
        struct slice text = slice_of_text(*name);
        if (!is_list(*name) && !slice_ends_with(text, ".conf") && !slice_ends_with(text, ".json"))
            continue;
        struct conf_file file = {.name = xstrdup(*name), .path = xasprintf("%s/%s", directory, *name)};
        file.fault = read_config(file.path, &file.config);
        VECTOR_PUSH(out, file);
    }
    return NULL;
}

/* Compares meaning and not bytes, so that another's layout is no reason to write. */
static struct error *write_config(const char *path, const json_t *config, mode_t mode, bool *wrote)
{
    AUTO_BUFFER struct buffer text = {0};
    error_free(file_read(path, MAX_FILE_SIZE, &text));
    AUTO_JSON json_t *present = json_loads(buffer_text(&text), 0, NULL);
    if (json_equal(present, config))
        return NULL;
    buffer_truncate(&text, 0);
    json_add_to_buffer(&text, config, JSON_INDENT(2));
    buffer_add_byte(&text, '\n');
    file_remove_temporaries(path);
    TRY(file_replace(path, buffer_slice(&text), mode, FILE_SURVIVES_POWER_LOSS));
    *wrote = true;
    return NULL;
}

/* Others write these files too, and what they wrote since our reading must not be undone. */
static struct error *rewrite(const struct conf_file *file, const json_t *config, bool *wrote)
{
    if (json_equal(file->config, config))
        return NULL;
    AUTO_JSON json_t *present = NULL;
    TRY(read_config(file->path, &present));
    if (!json_equal(present, file->config))
        return error_new(EAGAIN, "another program is changing %s", file->path);
    struct stat status;
    if (stat(file->path, &status) < 0)
        return error_from_errno(errno, "examine %s", file->path);
    return write_config(file->path, config, status.st_mode & ACCESSPERMS, wrote);
}

static struct error *remove_entries(const struct conf_files *files, const char *but_from, bool *wrote)
{
    VECTOR_FOR_EACH (file, files) {
        if (text_equal(file->name, but_from) || !cni_config_has_plugin(file->config, PLUGIN_NAME))
            continue;
        AUTO_JSON json_t *rest = cni_config_without_plugin(file->config, PLUGIN_NAME);
        TRY(cni_config_is_ours(file->config) ? file_remove(file->path) : rewrite(file, rest, wrote));
    }
    return NULL;
}

static bool is_multus(const struct conf_file *file)
{
    return cni_config_has_plugin(file->config, "multus") || cni_config_has_plugin(file->config, "multus-shim");
}

static bool could_be_primary(const struct cni_placement *placement, const struct conf_file *file)
{
    if (text_equal(file->name, placement->own_name) || cni_config_is_ours(file->config))
        return false;
    if (placement->primary_name)
        return text_equal(file->name, placement->primary_name);
    return !text_equal(file->name, ISTIO_OWN_FILE) && (!file->config || cni_config_makes_network(file->config));
}

/* One that cannot be read is not passed over: it may be half written, and the next is some other network. */
static const struct conf_file *find_primary(const struct cni_placement *placement, const struct conf_files *files)
{
    VECTOR_FOR_EACH (file, files) {
        if (could_be_primary(placement, file))
            return file;
    }
    return NULL;
}

static struct error *explain_no_primary(const struct cni_placement *placement, const struct conf_file *unreadable)
{
    if (unreadable)
        return error_new(unreadable->fault->code, "%s", unreadable->fault->text);
    return error_new(ENOENT, "%s has no %s yet; the cluster's network plugin writes it", placement->directory,
                     text_or(placement->primary_name, "network configuration"));
}

/* Multus delegates to the first file but its own, so it and a copy of ours would call each other for ever. */
static struct error *check_no_multus(const struct conf_files *files)
{
    VECTOR_FOR_EACH (file, files) {
        if (is_multus(file))
            return error_new(EINVAL,
                             "%s is for Multus; use the multus mode, or the chained mode with CNI_CONF_NAME set to "
                             "the .conflist of the default network",
                             file->path);
    }
    return NULL;
}

static struct error *check_first(const struct conf_files *files, const char *name)
{
    VECTOR_FOR_EACH (file, files) {
        if (strcmp(file->name, name) < 0 && !cni_config_is_ours(file->config) && !is_multus(file))
            return error_new(EEXIST, "%s sorts before %s, so pods start without the plugin; remove or rename it",
                             file->path, name);
    }
    return NULL;
}

static struct error *write_own(const struct cni_placement *placement, const json_t *config, bool *wrote)
{
    AUTO_FREE char *path = xasprintf("%s/%s", placement->directory, placement->own_name);
    return write_config(path, config, placement->own_file_mode, wrote);
}

static struct error *follow_primary(const struct cni_placement *placement, const struct conf_files *files,
                                    const json_t *entry, bool *wrote)
{
    const struct conf_file *primary = find_primary(placement, files);
    if (!primary || primary->fault)
        return explain_no_primary(placement, primary);
    /* The file of a single plugin has no room for another. */
    bool in_place = placement->mode == CNI_MODE_CHAINED && is_list(primary->name);
    if (!in_place)
        TRY(check_no_multus(files));
    AUTO_JSON json_t *config = NULL;
    TRY(error_wrap(cni_config_with_entry(primary->config, entry, in_place ? NULL : primary->name, &config), "%s",
                   primary->path));
    TRY(in_place ? rewrite(primary, config, wrote) : write_own(placement, config, wrote));
    const char *name = in_place ? primary->name : placement->own_name;
    TRY(check_first(files, name));
    return remove_entries(files, name, wrote);
}

/* The one that gives pods their network. NULL if there is none. */
static const struct conf_file *find_first(const struct conf_files *files)
{
    VECTOR_FOR_EACH (file, files) {
        if (!is_multus(file))
            return file;
    }
    return NULL;
}

/* An agent that keeps a copy of the primary's file brings the entry there itself. */
static struct error *place_hold(const struct cni_placement *placement, const struct conf_files *files,
                                const json_t *entry, bool *wrote)
{
    const struct conf_file *primary = find_primary(placement, files), *first = find_first(files);
    if (!primary || primary->fault)
        return explain_no_primary(placement, primary);
    if (!is_list(primary->name) || is_multus(primary))
        return error_new(EINVAL, "%s is not a list of plugins that can take another", primary->path);
    AUTO_JSON json_t *config = NULL;
    TRY(error_wrap(cni_config_with_hold(primary->config, entry, &config), "%s", primary->path));
    TRY(rewrite(primary, config, wrote));
    if (first && first != primary && !cni_config_has_plugin(first->config, PLUGIN_HOLD_NAME))
        return error_new(EAGAIN, "%s sorts first, and has yet to follow %s", first->path, primary->name);
    return NULL;
}

struct error *cni_directory_install(const struct cni_placement *placement, const json_t *entry, bool *wrote)
{
    AUTO_CONF_FILES struct conf_files files = {0};
    TRY(read_files(placement->directory, &files));
    if (placement->mode == CNI_MODE_HOLD)
        return place_hold(placement, &files, entry, wrote);
    if (placement->mode != CNI_MODE_MULTUS)
        return follow_primary(placement, &files, entry, wrote);
    AUTO_JSON json_t *config = cni_config_standalone(entry);
    TRY(write_own(placement, config, wrote));
    return remove_entries(&files, placement->own_name, wrote);
}

struct error *cni_directory_clean(const char *directory)
{
    AUTO_CONF_FILES struct conf_files files = {0};
    TRY(read_files(directory, &files));
    return remove_entries(&files, NULL, &(bool){false});
}

struct error *cni_directory_lift_hold(const char *directory)
{
    AUTO_CONF_FILES struct conf_files files = {0};
    TRY(read_files(directory, &files));
    const struct conf_file *first = find_first(&files);
    if (first && cni_config_has_plugin(first->config, PLUGIN_HOLD_NAME) && !cni_config_has_mesh(first->config))
        return error_new(EAGAIN, "the hold stays, since %s has neither Lateen's plugin nor Istio's", first->path);
    /* Lateen's agent follows the primary in its copy. Istio's only adds to its own, so the primary goes before that. */
    for (size_t i = files.len; i-- > 0;) {
        const struct conf_file *file = &files.items[i];
        if (!cni_config_has_plugin(file->config, PLUGIN_HOLD_NAME) || cni_config_is_ours(file->config))
            continue;
        AUTO_JSON json_t *rest = cni_config_without_plugin(file->config, PLUGIN_HOLD_NAME);
        TRY(rewrite(file, rest, &(bool){false}));
    }
    return NULL;
}

bool cni_directory_has_multus(const char *directory)
{
    AUTO_CONF_FILES struct conf_files files = {0};
    error_free(read_files(directory, &files));
    AUTO_ERROR struct error *found = check_no_multus(&files);
    return found != NULL;
}
