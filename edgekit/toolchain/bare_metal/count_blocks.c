/* Unicorn's block hook, for this machine: a Python callback would be a hundred times slower than the core. */
#include <stdint.h>

#ifdef _WIN32
__declspec(dllexport)
#else
__attribute__((visibility("default")))
#endif
void count_block(void *core, uint64_t address, uint32_t size, uint64_t (*blocks)[2]) {
    uint64_t *block = blocks[(address & 0x00ffffff) / 2]; /* visits and size, by the offset in flash */
    (void)core;
    block[0]++;
    block[1] = size;
}
