#include "kube/schema/formats.h"

#include "base/address.h"
#include "base/clock.h"

#include <ctype.h>

#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

enum { MAX_LABEL_LEN = 63, MAX_SUBDOMAIN_LEN = 253, MAX_PORT_NAME_LEN = 15, MAX_COMPARED_LEN = 64 };

/* Made of `alphabet`, with a letter or a digit at each end. */
static bool is_name(struct slice text, const char *alphabet, size_t max_len)
{
    if (text.len == 0 || text.len > max_len || !isalnum(text.data[0]) || !isalnum(text.data[text.len - 1]))
        return false;
    for (uint8_t byte; slice_take_u8(&text, &byte);) {
        if (!strchr(alphabet, byte))
            return false;
    }
    return true;
}

static bool is_subdomain(struct slice text)
{
    if (text.len > MAX_SUBDOMAIN_LEN)
        return false;
    for (struct slice label; slice_take_until(&text, '.', &label);) {
        if (!is_name(label, LOWER DIGITS "-", MAX_SUBDOMAIN_LEN))
            return false;
    }
    return is_name(text, LOWER DIGITS "-", MAX_SUBDOMAIN_LEN);
}

static bool is_label_part(struct slice text)
{
    return is_name(text, LOWER UPPER DIGITS "-_.", MAX_LABEL_LEN);
}

const char *format_not_empty(const char *text)
{
    return *text ? NULL : "must not be empty";
}

const char *format_dns_label(const char *text)
{
    if (is_name(slice_of_text(text), LOWER DIGITS "-", MAX_LABEL_LEN))
        return NULL;
    return "must be 1 to 63 lower-case letters, digits and '-', with a letter or digit at each end";
}

const char *format_dns_subdomain(const char *text)
{
    if (is_subdomain(slice_of_text(text)))
        return NULL;
    return "must be 1 to 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end";
}

const char *format_label_key(const char *text)
{
    struct slice name = slice_of_text(text), prefix;
    if ((!slice_take_until(&name, '/', &prefix) || is_subdomain(prefix)) && is_label_part(name))
        return NULL;
    return "must be 1 to 63 letters, digits, '-', '_' and '.', after an optional domain and '/'";
}

const char *format_label_value(const char *text)
{
    if (*text == '\0' || is_label_part(slice_of_text(text)))
        return NULL;
    return "must be at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
}

const char *format_port_name(const char *text)
{
    if (*text == '\0' || (is_name(slice_of_text(text), LOWER DIGITS "-", MAX_PORT_NAME_LEN) && strpbrk(text, LOWER) &&
                          !strstr(text, "--")))
        return NULL;
    return "is not a port name: at most 15 lower-case letters, digits and '-', with at least one letter";
}

const char *format_ip(const char *text)
{
    struct ip_addr ip;
    return ip_addr_parse(slice_of_text(text), &ip) ? NULL : "is not an IP address";
}

const char *format_ip_range(const char *text)
{
    struct ip_range range;
    return ip_range_parse(slice_of_text(text), &range) ? NULL : "is not an IP address or a range such as 10.0.0.0/8";
}

const char *format_time(const char *text)
{
    int64_t ms;
    return time_parse(slice_of_text(text), &ms) ? NULL : "is not a time such as 2030-01-02T03:04:05Z";
}

bool words_include(const char *words, const char *word)
{
    struct slice rest = slice_of_text(words), candidate;
    while (slice_take_field(&rest, ' ', &candidate)) {
        if (slice_is(candidate, word))
            return true;
    }
    return false;
}

static bool same_letter(uint8_t a, uint8_t b)
{
    return tolower(a) == tolower(b);
}

/* Insertions, deletions, replacements and swaps of neighbours, ignoring case. */
static size_t edit_distance(struct slice a, struct slice b)
{
    if (a.len >= MAX_COMPARED_LEN || b.len >= MAX_COMPARED_LEN)
        return SIZE_MAX;
    uint8_t cost[MAX_COMPARED_LEN][MAX_COMPARED_LEN] = {0};
    for (size_t i = 0; i <= a.len; i++) {
        for (size_t j = 0; j <= b.len; j++) {
            size_t best = i + j;
            if (i > 0 && j > 0)
                best = min_size(min_size(cost[i - 1][j], cost[i][j - 1]) + 1,
                                cost[i - 1][j - 1] + !same_letter(a.data[i - 1], b.data[j - 1]));
            if (i > 1 && j > 1 && same_letter(a.data[i - 1], b.data[j - 2]) &&
                same_letter(a.data[i - 2], b.data[j - 1]))
                best = min_size(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a.len][b.len];
}

bool words_find_similar(const char *words, const char *word, struct slice *ret)
{
    size_t allowed = strlen(word) < 8 ? 1 : 2, best = allowed + 1;
    struct slice rest = slice_of_text(words), candidate;
    while (slice_take_field(&rest, ' ', &candidate)) {
        size_t distance = edit_distance(candidate, slice_of_text(word));
        if (distance < best) {
            best = distance;
            *ret = candidate;
        }
    }
    return best <= allowed;
}
