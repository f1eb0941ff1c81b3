#include "cli/sandbox/change.h"

#include "cli/sandbox/commands.h"
#include "sandbox/channel.h"
#include "sandbox/plan/plan.h"

/* The object at fault may be one that was applied earlier. */
static struct error *blame(const struct manifest_set *manifests, const json_t *fault, const char *cause)
{
    struct object_ref ref = plan_ref_of(JSON_AT(fault, "manifest"));
    const struct manifest *manifest = manifest_set_find(manifests, ref);
    if (manifest)
        return manifest_error(manifest, JSON_TEXT(fault, "field"), "%s", cause);
    return error_new(EINVAL, "%s: %s: %s", object_ref_to_text(ref).text, JSON_TEXT(fault, "field"), cause);
}

struct error *send_manifests(const char *command, const struct manifest_set *manifests)
{
    json_t *objects = json_array();
    VECTOR_FOR_EACH (manifest, &manifests->objects)
        json_array_append(objects, (*manifest)->object);
    AUTO_CHANNEL_MESSAGE struct channel_message reply = {0};
    AUTO_ERROR struct error *error =
        channel_call(json_pack("{ss so}", "command", command, "manifests", objects), &reply);
    if (error)
        return JSON_AT(reply.body, "fault") ? blame(manifests, JSON_AT(reply.body, "fault"), error->text)
                                            : TAKE_PTR(error);
    AUTO_BUFFER struct buffer missing = {0};
    JSON_FOR_EACH (name, JSON_AT(reply.body, "missing"))
        buffer_printf(&missing, "%s%s was not found", name_index > 0 ? "\n" : "", json_text(name));
    return missing.len > 0 ? error_new(ENOENT, "%s", buffer_text(&missing)) : NULL;
}

static int change(struct usage usage, const char *command, const char *done, int argc, char **argv)
{
    AUTO_TEXT_LIST struct text_list paths = {0};
    usage.flags = (const struct flag[]){FILENAME_FLAG(&paths), {0}};
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    if (paths.len == 0)
        return command_misused(&usage, "expected -f PATH");
    AUTO_MANIFEST_SET struct manifest_set manifests = {0};
    struct error *error = command_load_manifests(&manifests, &paths);
    if (!error)
        error = send_manifests(command, &manifests);
    if (error)
        return command_failed(error);
    VECTOR_FOR_EACH (manifest, &manifests.objects)
        printf("%s %s\n", object_ref_to_text(object_ref_of((*manifest)->kind, (*manifest)->object)).text, done);
    return EXIT_OK;
}

int sandbox_command_apply(int argc, char **argv)
{
    const struct usage usage = {
        .name = "lateen sandbox apply",
        .description = "Creates or changes objects, and returns once their pods run and every proxy has acknowledged.\n"
                       "If any object is refused, nothing changes.",
        .example = "lateen sandbox apply -f policy.yaml",
    };
    return change(usage, "apply", "applied", argc, argv);
}

int sandbox_command_delete(int argc, char **argv)
{
    const struct usage usage = {
        .name = "lateen sandbox delete",
        .description = "Deletes objects, and returns once their pods are gone and every proxy has acknowledged.\n"
                       "A Namespace takes all that is in it along.",
        .example = "lateen sandbox delete -f policy.yaml",
    };
    return change(usage, "delete", "deleted", argc, argv);
}
