/* A last word from a process that crashes. */
#pragma once

/* From now on a fatal signal writes the release, the build ID and a backtrace to stderr, and then ends the process as
 * it would have. It shows no register and no memory, since either could hold a key. A stack overflow is reported only
 * on the calling thread. */
void crash_reports_enable(void);
