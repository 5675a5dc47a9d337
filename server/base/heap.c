#include "server/base/heap.h"

#include <malloc.h>

void q8_heap_keep_spares(void)
{
#ifdef __GLIBC__
    enum { SPARE_BYTES = 16 << 20 };
    mallopt(M_TRIM_THRESHOLD, SPARE_BYTES);
#endif
}

void q8_heap_trim(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
