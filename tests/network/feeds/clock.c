// Preloaded, this moves the wall clock ahead by $DAYS_AHEAD.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  int (*real)(clockid_t, struct timespec *) = dlsym(RTLD_NEXT, "clock_gettime");
  int result = real(clock, time);
  const char *days = getenv("DAYS_AHEAD");
  if (result == 0 && clock == CLOCK_REALTIME && days) {
    time->tv_sec += atol(days) * 86400;
  }
  return result;
}
