/* A call from the container runtime: a line for each of four variables, and then the configuration. */
#include "fuzz.h"

#include "plugin/result.h"

static char *take_line(struct slice *input)
{
    struct slice line;
    return slice_take_until(input, '\n', &line) ? slice_dup(line) : NULL;
}

static struct error *run(struct cni_call *call, const struct cni_environment *environment, struct slice config)
{
    TRY(cni_call_read_environment(call, environment));
    if (call->command == CNI_VERSION) {
        AUTO_JSON json_t *versions = cni_result_versions(config);
        CHECK(json_is_object(versions));
        return NULL;
    }
    TRY(cni_call_read_config(call, config));
    CHECK(!cni_call_concerns_agent(call) || cni_call_run_dir(call)[0]);
    AUTO_JSON json_t *result = NULL;
    AUTO_JSON json_t *ips = NULL;
    TRY(cni_result_pass_on(call, &result, &ips));
    CHECK(json_is_object(result) && json_is_array(ips));
    return NULL;
}

void fuzz(struct slice input)
{
    AUTO_FREE char *command = take_line(&input);
    AUTO_FREE char *container = take_line(&input);
    AUTO_FREE char *interface = take_line(&input);
    AUTO_FREE char *arguments = take_line(&input);
    struct cni_call call;
    AUTO_ERROR struct error *error =
        run(&call, &(struct cni_environment){command, container, "/netns", interface, arguments, "/bin"}, input);
    if (error) {
        AUTO_JSON json_t *report = cni_result_error(&call, error);
        CHECK(JSON_TEXT(report, "msg")[0] && json_is_integer(JSON_AT(report, "code")));
    }
    cni_call_done(&call);
}
