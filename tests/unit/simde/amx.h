/* The tile instructions that the AMX kernel uses, in plain C. SIMDe has none of them. */
#ifndef Q8_TESTS_SIMDE_AMX_H
#define Q8_TESTS_SIMDE_AMX_H

#include <assert.h>
#include <stdint.h>
#include <string.h>

enum { AMX_REGISTERS = 8, AMX_ROWS = 16, AMX_ROW_BYTES = 64, AMX_CONFIG_ROWS_AT = 48 };

static _Thread_local struct {
    uint8_t rows[AMX_REGISTERS]; /* 0 while the registers are released */
    union {
        int8_t codes[AMX_ROW_BYTES];
        uint8_t weights[AMX_ROW_BYTES / 4][4];
        int32_t sums[AMX_ROW_BYTES / 4];
    } data[AMX_REGISTERS][AMX_ROWS];
} amx;

static inline void amx_load(int tile, const void *from, size_t stride)
{
    assert(amx.rows[tile]);
    for (size_t row = 0; row < amx.rows[tile]; row++)
        memcpy(&amx.data[tile][row], (const char *)from + row * stride, AMX_ROW_BYTES);
}

static inline void amx_store(int tile, void *to, size_t stride)
{
    for (size_t row = 0; row < amx.rows[tile]; row++)
        memcpy((char *)to + row * stride, &amx.data[tile][row], AMX_ROW_BYTES);
}

static inline void amx_multiply(int sums, int codes, int weights)
{
    assert(amx.rows[sums] == amx.rows[codes] && amx.rows[weights] == AMX_ROWS);
    for (size_t row = 0; row < amx.rows[sums]; row++)
        for (size_t column = 0; column < AMX_ROW_BYTES / 4; column++) {
            int32_t sum = 0;
            for (size_t k = 0; k < AMX_ROW_BYTES; k++)
                sum +=
                    amx.data[codes][row].codes[k] * amx.data[weights][k / 4].weights[column][k % 4];
            amx.data[sums][row].sums[column] += sum;
        }
}

#define _tile_loadconfig(config) \
    memcpy(amx.rows, (const char *)(config) + AMX_CONFIG_ROWS_AT, sizeof amx.rows)
#define _tile_release() memset(amx.rows, 0, sizeof amx.rows)
#define _tile_loadd amx_load
#define _tile_stream_loadd amx_load
#define _tile_stored amx_store
#define _tile_dpbsud amx_multiply

#endif
