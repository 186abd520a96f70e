/* Asks the processor which vector instructions it has, to choose among the kernel's builds. */
#include "kernel.h"

/* These are the instructions that setup.py allows each build. */
int ka_count_wider_builds(void) {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2")) return 0;
    return 1 + (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"));
#else
    return 0;
#endif
}
