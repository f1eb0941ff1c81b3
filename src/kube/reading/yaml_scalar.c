/* The types of unquoted scalars. kubectl follows YAML 1.1, but without its base-60 numbers and dates. */
#include "base/text.h"
#include "kube/reading/reader.h"
#include "kube/schema/formats.h"

#include <math.h>

static bool resolve_integer(const char *text, struct source_node *node)
{
    bool negative = *text == '-';
    text += negative || *text == '+';
    int base = 10;
    if (text[0] == '0' && text[1] != '\0') {
        base = strchr("xX", text[1]) ? 16 : strchr("bB", text[1]) ? 2 : 8;
        text += strchr("xXbBoO", text[1]) ? 2 : 1;
    }
    if (*text == '\0' || text[strspn(text, base == 16 ? "0123456789abcdefABCDEF" : "0123456789")] != '\0')
        return false;
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, base);
    if (errno != 0 || *end != '\0')
        return false;
    node->type = SOURCE_INTEGER;
    node->integer = negative ? -value : value;
    return true;
}

static bool resolve_real(const char *text, struct source_node *node)
{
    if (text[strspn(text, "0123456789+-.eE")] != '\0')
        return false;
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end != '\0' || !isfinite(value))
        return false;
    source_set_number(node, value);
    return true;
}

static bool resolve_number(const char *text, struct source_node *node)
{
    if (words_include(".nan .NaN .NAN .inf .Inf .INF +.inf +.Inf +.INF -.inf -.Inf -.INF", text)) {
        source_set_number(node, NAN);
        return true;
    }
    AUTO_BUFFER struct buffer digits = {0};
    for (; *text; text++) {
        if (*text != '_')
            buffer_add_byte(&digits, *text);
    }
    return resolve_integer(buffer_text(&digits), node) || resolve_real(buffer_text(&digits), node);
}

bool resolve_plain_scalar(const char *text, struct source_node *node)
{
    if (*text != '\0' && strchr("0123456789+-.", *text))
        return resolve_number(text, node);
    if (strlen(text) > strlen("false"))
        return false;
    bool is_true = words_include("true True TRUE yes Yes YES y Y on On ON", text);
    if (is_true || words_include("false False FALSE no No NO n N off Off OFF", text)) {
        node->type = SOURCE_BOOLEAN;
        node->boolean = is_true;
        return true;
    }
    node->type = SOURCE_NULL;
    return *text == '\0' || words_include("~ null Null NULL", text);
}
