/* A kubeconfig. Reading one runs no program and reaches no server. */
#include "fuzz.h"

#include "base/file.h"
#include "kube/api/access/kubeconfig.h"

const bool fuzz_needs_isolation = true;

void fuzz(struct slice input)
{
    AUTO_TEXT_LIST struct text_list paths = {0};
    VECTOR_PUSH(&paths, xstrdup(fuzz_path("config")));
    CHECK_OK(file_replace(paths.items[0], input, 0600, FILE_VOLATILE));
    AUTO_API_ACCESS struct api_access access = {0};
    AUTO_ERROR struct error *error = kubeconfig_read(&paths, NULL, &access);
    if (error) {
        CHECK(error->code == EINVAL);
        return;
    }
    CHECK(access.server.host[0] && !strpbrk(access.server.host, "\r\n ") && !strpbrk(access.server.path, "\r\n "));
    VECTOR_FOR_EACH (header, &access.headers)
        CHECK(!strpbrk(header->name, "\r\n ") && !strpbrk(header->value, "\r\n"));
}
