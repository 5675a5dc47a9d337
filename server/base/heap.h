/* How much free memory the C library's heap holds on to. */
#pragma once

/** Keeps some megabytes for reuse, or each wave of small requests would fault its pages in anew. */
void q8_heap_keep_spares(void);

/** Gives them back to the system. */
void q8_heap_trim(void);
