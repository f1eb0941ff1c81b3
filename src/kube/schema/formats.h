/* The forms that Kubernetes gives to strings. Each format_* function is a format_fn of kube/schema/schema.h. */
#pragma once

#include "base/slice.h"

const char *format_not_empty(const char *text);
const char *format_dns_label(const char *text);
const char *format_dns_subdomain(const char *text);
const char *format_label_key(const char *text);
const char *format_label_value(const char *text);
const char *format_port_name(const char *text);
const char *format_ip(const char *text);
const char *format_ip_range(const char *text);
const char *format_time(const char *text);

/* `words` are separated by spaces, and may be NULL. */
bool words_include(const char *words, const char *word);
/* Finds the one of `words` that `word` is most likely a slip for. */
bool words_find_similar(const char *words, const char *word, struct slice *ret);
