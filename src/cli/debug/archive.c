#include "cli/debug/archive.h"

#include "base/clock.h"

enum { BLOCK_SIZE = 512 };

struct header {
    char name[100], mode[8], uid[8], gid[8], size[12], time[12], checksum[8], type, link[100];
    char magic[6], version[2], user[32], group[32], major[8], minor[8], prefix[155], padding[12];
};
_Static_assert(sizeof(struct header) == BLOCK_SIZE, "a header is one block");

static void set_octal(char *field, size_t size, uint64_t value)
{
    for (size_t i = size - 1; i-- > 0; value >>= 3)
        field[i] = (char)('0' + (value & 7));
}

static void add_zeros(struct buffer *out, size_t len)
{
    memset(buffer_reserve(out, len), 0, len);
    buffer_commit(out, len);
}

void archive_add_file(struct buffer *out, const char *directory, const char *name, struct slice content)
{
    struct header header = {.mode = "0000600", .type = '0', .magic = "ustar", .version = {'0', '0'}};
    memcpy(header.name, name, strnlen(name, sizeof(header.name)));
    memcpy(header.prefix, directory, strnlen(directory, sizeof(header.prefix)));
    set_octal(header.size, sizeof(header.size), content.len);
    set_octal(header.time, sizeof(header.time), (uint64_t)clock_wall_ms() / 1000);
    memset(header.checksum, ' ', sizeof(header.checksum));
    uint64_t sum = 0;
    for (size_t i = 0; i < sizeof(header); i++)
        sum += ((const uint8_t *)&header)[i];
    set_octal(header.checksum, sizeof(header.checksum), sum);
    buffer_add(out, slice_of(&header, sizeof(header)));
    buffer_add(out, content);
    add_zeros(out, -content.len % BLOCK_SIZE);
}

void archive_add_end(struct buffer *out)
{
    add_zeros(out, (size_t)2 * BLOCK_SIZE);
}
