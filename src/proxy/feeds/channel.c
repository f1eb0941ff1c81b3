#include "proxy/feeds/channel.h"

#include "base/file.h"

/* Kubernetes' tokens take about a kilobyte. */
#define MAX_TOKEN_SIZE (32 * KIB)

static struct error *add_token(const struct channel_settings *channel, struct call_metadata *metadata)
{
    AUTO_SECRET_BUFFER struct buffer file = {0};
    if (channel->token_file)
        TRY(error_wrap(file_read(channel->token_file, MAX_TOKEN_SIZE, &file), "read the token"));
    const char *source = channel->token_file ? channel->token_file : "AUTH_TOKEN";
    struct slice token = slice_trim(channel->token_file ? buffer_slice(&file) : slice_of_text(channel->token));
    if (token.len == 0)
        return error_new(EINVAL, "the token in %s is empty", source);

    buffer_add_text(&metadata->authorization, "Bearer ");
    buffer_add(&metadata->authorization, token);
    struct http2_header header = {"authorization", buffer_text(&metadata->authorization)};
    TRY(error_wrap(http2_header_check(&header), "the token in %s", source));
    VECTOR_PUSH(&metadata->headers, header);
    VECTOR_PUSH(&metadata->headers, (struct http2_header){"clusterid", channel->cluster_id});
    return NULL;
}

struct error *call_metadata_read(const struct channel_settings *channel, struct call_metadata *metadata)
{
    if (channel->token_file || channel->token)
        TRY(add_token(channel, metadata));
    for (size_t i = 0; i < channel->headers.len; i++)
        VECTOR_PUSH(&metadata->headers, channel->headers.items[i]);
    return NULL;
}

void call_metadata_done(struct call_metadata *metadata)
{
    VECTOR_DONE(&metadata->headers);
    buffer_wipe(&metadata->authorization);
}
