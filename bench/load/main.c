#include "bench/load/load.h"

#include "base/process.h"
#include "base/text.h"
#include "bench/must.h"

enum { MAX_INTERVAL_MS = SECONDS(10), MAX_RUN_MS = HOURS(24) };

static const char usage[] = "usage: lateen-load serve IP:PORT | ask IP:PORT CONNECTIONS BYTES MILLISECONDS"
                            " | stream IP:PORT CONNECTIONS INTERVAL_MILLISECONDS MOST_MILLISECONDS";

static uint64_t parse_count(const char *text, uint64_t max)
{
    uint64_t value;
    if (!slice_parse_uint(slice_of_text(text), max, &value) || value == 0)
        errx(2, "%s is not a number from 1 to %llu", text, (unsigned long long)max);
    return value;
}

int main(int argc, char **argv)
{
    struct ip_port address;
    if (argc < 3 || !ip_port_parse(slice_of_text(argv[2]), &address))
        errx(2, "%s", usage);
    struct target target;
    target.address_len = ip_port_to_socket(&address, &target.address);
    must_succeed(process_raise_file_limit());
    if (argc == 3 && text_equal(argv[1], "serve"))
        load_serve(&target);
    else if (argc == 6 && text_equal(argv[1], "ask"))
        load_ask(&target, parse_count(argv[3], MAX_CONNECTIONS), parse_count(argv[4], MAX_REQUEST_SIZE),
                 (int64_t)parse_count(argv[5], MAX_RUN_MS));
    else if (argc == 6 && text_equal(argv[1], "stream"))
        load_stream(&target, parse_count(argv[3], MAX_CONNECTIONS), (int64_t)parse_count(argv[4], MAX_INTERVAL_MS),
                    (int64_t)parse_count(argv[5], MAX_RUN_MS));
    else
        errx(2, "%s", usage);
    return 0;
}
