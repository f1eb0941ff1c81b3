#include "kube/api/access/credentials.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "kube/api/access/exec_plugin.h"
#include "net/loop.h"

enum {
    MAX_FILE_BYTES = MIB,
    REREAD_MS = MINUTES(1), /* The kubelet replaces a token at least two minutes before it expires. */
    EXPIRY_MARGIN_MS = SECONDS(10),
    PLUGIN_PAUSE_MS = SECONDS(1), /* Between runs, however many requests fail. */
};

struct credentials {
    struct event_base *loop;
    const struct api_access *access;
    bool may_prompt;
    credentials_fn *renewed;
    void *context;

    struct buffer authorization, identity;
    uint64_t version; /* Zero until there have been any. */
    int64_t fresh_until_ms;
    struct timer *renewal;
    struct exec_plugin *plugin;
    int64_t next_plugin_run_ms;
};

/* Takes `fresh`. */
static bool replace(struct buffer *held, struct buffer *fresh)
{
    bool differs = !text_equal(buffer_text(held), buffer_text(fresh));
    buffer_wipe(held);
    *held = *fresh;
    *fresh = (struct buffer){0};
    return differs;
}

/* Takes `identity`. */
static struct error *adopt(struct credentials *credentials, struct slice token, struct buffer *identity)
{
    AUTO_SECRET_BUFFER struct buffer authorization = {0};
    token = slice_trim(token);
    if (token.len > 0)
        buffer_printf(&authorization, "Bearer %.*s", SLICE_ARGS(token));
    TRY(error_wrap(http2_header_check(&(struct http2_header){"authorization", buffer_text(&authorization)}),
                   "the token cannot be sent"));
    bool new_token = replace(&credentials->authorization, &authorization);
    bool new_identity = replace(&credentials->identity, identity);
    credentials->version += new_token || new_identity || credentials->version == 0;
    return NULL;
}

static struct error *add_content(struct buffer *out, struct file_or_text source)
{
    size_t before = out->len;
    if (source.file)
        TRY(file_read(source.file, MAX_FILE_BYTES, out));
    else
        buffer_add(out, slice_of_text(source.text));
    struct slice added = buffer_slice(out);
    slice_skip(&added, before);
    return source.file && slice_trim(added).len == 0 ? error_new(EINVAL, "%s is empty", source.file) : NULL;
}

static struct error *read_files(struct credentials *credentials)
{
    const struct api_access *access = credentials->access;
    AUTO_SECRET_BUFFER struct buffer token = {0}, identity = {0};
    if (access->certificate.file || access->certificate.text) {
        TRY(add_content(&identity, access->certificate));
        buffer_add_byte(&identity, '\n');
        TRY(add_content(&identity, access->key));
    }
    AUTO_ERROR struct error *error = add_content(&token, access->token);
    if (error && (!access->token.text || credentials->version > 0))
        return TAKE_PTR(error);
    return adopt(credentials, error ? slice_of_text(access->token.text) : buffer_slice(&token), &identity);
}

static struct error *adopt_status(struct credentials *credentials, const json_t *status)
{
    AUTO_SECRET_BUFFER struct buffer identity = {0};
    if (*JSON_TEXT(status, "clientKeyData"))
        buffer_printf(&identity, "%s\n%s", JSON_TEXT(status, "clientCertificateData"),
                      JSON_TEXT(status, "clientKeyData"));
    TRY(adopt(credentials, slice_of_text(JSON_TEXT(status, "token")), &identity));
    int64_t expiry_ms;
    if (!time_parse(slice_of_text(JSON_TEXT(status, "expirationTimestamp")), &expiry_ms)) {
        credentials->fresh_until_ms = INT64_MAX;
        return NULL;
    }
    int64_t lifetime_ms = expiry_ms - clock_wall_ms() - EXPIRY_MARGIN_MS;
    credentials->fresh_until_ms =
        clock_monotonic_ms() + (lifetime_ms > PLUGIN_PAUSE_MS ? lifetime_ms : PLUGIN_PAUSE_MS);
    return NULL;
}

static void on_plugin_done(void *context, const struct error *error, const json_t *status)
{
    struct credentials *credentials = context;
    credentials->plugin = NULL;
    credentials->next_plugin_run_ms = clock_monotonic_ms() + PLUGIN_PAUSE_MS;
    AUTO_ERROR struct error *unusable = error ? NULL : adopt_status(credentials, status);
    credentials->renewed(credentials->context, error ? error : unusable);
}

static void renew(void *context)
{
    struct credentials *credentials = context;
    AUTO_ERROR struct error *error = NULL;
    if (credentials->access->exec.arguments.len > 0) {
        error = exec_plugin_start(credentials->loop, credentials->access, credentials->may_prompt, on_plugin_done,
                                  credentials, &credentials->plugin);
        if (!error)
            return;
    } else {
        error = read_files(credentials);
        if (credentials->version > 0) {
            log_failure(LOG_LEVEL_WARN, "store", error_wrap(TAKE_PTR(error), "keeping the last credentials"));
            credentials->fresh_until_ms = clock_monotonic_ms() + REREAD_MS;
        }
    }
    credentials->renewed(credentials->context, error);
}

struct credentials *credentials_new(struct event_base *loop, const struct api_access *access, bool may_prompt,
                                    credentials_fn *renewed, void *context)
{
    struct credentials *credentials = NEW(struct credentials);
    *credentials = (struct credentials){
        .loop = loop,
        .access = access,
        .may_prompt = may_prompt,
        .renewed = renewed,
        .context = context,
        .renewal = timer_new(loop, renew, credentials),
    };
    return credentials;
}

void credentials_free(struct credentials *credentials)
{
    exec_plugin_cancel(credentials->plugin);
    timer_free(credentials->renewal);
    buffer_wipe(&credentials->authorization);
    buffer_wipe(&credentials->identity);
    free(credentials);
}

bool credentials_prepare(struct credentials *credentials)
{
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms < credentials->fresh_until_ms)
        return true;
    if (!credentials->plugin && !timer_is_running(credentials->renewal))
        timer_start(credentials->renewal, credentials->next_plugin_run_ms - now_ms);
    return false;
}

const char *credentials_authorization(const struct credentials *credentials)
{
    return buffer_text(&credentials->authorization);
}

struct slice credentials_identity(const struct credentials *credentials)
{
    return buffer_slice(&credentials->identity);
}

uint64_t credentials_version(const struct credentials *credentials)
{
    return credentials->version;
}

void credentials_refused(struct credentials *credentials, uint64_t version)
{
    if (version == credentials->version)
        credentials->fresh_until_ms = 0;
}
