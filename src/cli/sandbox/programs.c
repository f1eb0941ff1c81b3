#include "cli/sandbox/programs.h"

#include "sandbox/supervisor/cni.h"

#include <sys/stat.h>
#include <unistd.h>

struct error *find_own_program(char **ret_path)
{
    AUTO_FREE char *path = realpath("/proc/self/exe", NULL);
    if (!path)
        return error_from_errno(errno, "find this program");
    AUTO_FREE char *plugin = cni_plugin_beside(path);
    if (access(plugin, X_OK) < 0)
        return error_from_errno(errno, "the sandbox needs lateen-cni beside lateen: %s", plugin);
    *ret_path = TAKE_PTR(path);
    return NULL;
}

struct error *find_proxy_program(const char *path, char **ret_path)
{
    AUTO_FREE char *absolute = realpath(path, NULL);
    struct stat status;
    if (!absolute || stat(absolute, &status) < 0)
        return error_new(EINVAL, "--proxy %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode) || access(absolute, X_OK) < 0)
        return error_new(EINVAL, "--proxy %s: not an executable file", path);
    *ret_path = TAKE_PTR(absolute);
    return NULL;
}
