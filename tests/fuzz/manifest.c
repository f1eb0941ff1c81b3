/* YAML or JSON, through validation and translation. A proxy must be able to read whatever comes out. */
#include "fuzz.h"

#include "kube/manifest.h"
#include "kube/validate.h"
#include "mesh/codec.h"
#include "translate/translator.h"

static void on_changed(void *context UNUSED, enum translated_type type, const char *name UNUSED, struct slice encoding)
{
    AUTO(policy_release) const struct policy *policy = NULL;
    struct mesh_address address = {0};
    CHECK_OK(type == TRANSLATED_POLICY ? policy_decode(encoding, NULL, &policy)
                                       : mesh_address_decode(encoding, NULL, 0, &address));
    mesh_address_release(&address);
}

static void on_removed(void *context UNUSED, enum translated_type type UNUSED, const char *name)
{
    CHECK(name[0]);
}

void fuzz(struct slice input)
{
    static const struct translator_output output = {.changed = on_changed, .removed = on_removed};
    AUTO_MANIFEST_SET struct manifest_set set = {0};
    AUTO_ERROR struct error *error = manifest_set_parse(&set, "input", input);
    if (error) {
        CHECK(error->code == EINVAL && slice_starts_with(slice_of_text(error->text), "input"));
        return;
    }
    AUTO_TRANSLATOR struct translator *translator = translator_new(&(struct translator_settings){0});
    VECTOR_FOR_EACH (manifest, &set.objects) {
        CHECK(object_is_valid((*manifest)->kind, (*manifest)->object, NULL));
        error_free(translator_put(translator, (*manifest)->kind, (*manifest)->object));
        translator_flush(translator, &output);
    }
    VECTOR_FOR_EACH (manifest, &set.objects) {
        const json_t *metadata = JSON_AT((*manifest)->object, "metadata");
        translator_delete(translator,
                          (struct object_ref){(*manifest)->kind, json_string_value(JSON_AT(metadata, "namespace")),
                                              JSON_TEXT(metadata, "name")});
        translator_flush(translator, &output);
    }
}
