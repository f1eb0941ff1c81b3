/* Stands in for libFuzzer: runs a target on each file of a directory, and reports the whole as one TAP case. */
#include "fuzz.h"

#include "base/file.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    LLVMFuzzerInitialize(&argc, &argv);
    AUTO_TEXT_LIST struct text_list names = {0};
    CHECK_OK(file_list_directory(argv[1], &names));
    CHECK(names.len > 0);
    VECTOR_FOR_EACH (name, &names) {
        AUTO_FREE char *path = xasprintf("%s/%s", argv[1], *name);
        AUTO_BUFFER struct buffer content = {0};
        CHECK_OK(file_read(path, MIB, &content));
        AUTO_FREE uint8_t *exact = xmemdup(buffer_text(&content), content.len);
        fprintf(stderr, "%s\n", path);
        LLVMFuzzerTestOneInput(exact, content.len);
    }
    printf("1..1\nok 1 - %zu inputs\n", names.len);
    return 0;
}
