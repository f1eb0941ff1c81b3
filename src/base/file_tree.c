#include "base/file_tree.h"

#include <ftw.h>
#include <stdio.h>

enum { TREE_DESCRIPTORS = 16 };

static int remove_entry(const char *path, const struct stat *status UNUSED, int type UNUSED, struct FTW *place)
{
    return place->level > 0 && remove(path) < 0 && errno != ENOENT ? -1 : 0;
}

struct error *file_tree_empty(const char *path)
{
    if (nftw(path, remove_entry, TREE_DESCRIPTORS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) < 0 && errno != ENOENT)
        return error_from_errno(errno, "empty %s", path);
    return NULL;
}

struct error *file_tree_remove(const char *path)
{
    TRY(file_tree_empty(path));
    return remove(path) < 0 && errno != ENOENT ? error_from_errno(errno, "remove %s", path) : NULL;
}
