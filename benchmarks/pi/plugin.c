/* A QEMU plugin that counts how often each block of guest code runs.
 *
 * The guest calls getppid(), which nothing else in it does, before and after each stretch that it wants counted.
 * A stretch becomes one line of the report: "runs word word ...;" for each block that ran, all in hexadecimal. */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define GETPPID_ON_AARCH64 173
#define INLINE_ADD_U64 0

/* The part of QEMU's qemu-plugin.h that is used here. Debian does not package that header. */
typedef uint64_t plugin_id;
struct translation;
struct instruction;
typedef void on_translation(plugin_id, struct translation *);
typedef void on_syscall(plugin_id, unsigned cpu, int64_t number);
EXPORTED void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, on_translation *);
EXPORTED void qemu_plugin_register_vcpu_syscall_cb(plugin_id, on_syscall *);
EXPORTED void qemu_plugin_register_vcpu_tb_exec_inline(struct translation *, int op, void *counter, uint64_t step);
EXPORTED size_t qemu_plugin_tb_n_insns(const struct translation *);
EXPORTED struct instruction *qemu_plugin_tb_get_insn(const struct translation *, size_t index);
EXPORTED const void *qemu_plugin_insn_data(const struct instruction *);

struct block {
    struct block *older;
    uint64_t runs;
    size_t length;
    uint32_t words[];
};

static struct block *newest;
static FILE *report;
static bool in_stretch;

static void add_block(plugin_id id, struct translation *translation) {
    size_t length = qemu_plugin_tb_n_insns(translation);
    struct block *block = malloc(sizeof(struct block) + length * sizeof(uint32_t));
    if (!block) abort();
    block->older = newest;
    block->runs = 0;
    block->length = length;
    for (size_t i = 0; i < length; i++) {
        const struct instruction *instruction = qemu_plugin_tb_get_insn(translation, i);
        memcpy(&block->words[i], qemu_plugin_insn_data(instruction), sizeof(uint32_t));
    }
    newest = block;
    qemu_plugin_register_vcpu_tb_exec_inline(translation, INLINE_ADD_U64, &block->runs, 1);
}

static void write_stretch(void) {
    for (const struct block *block = newest; block; block = block->older) {
        if (block->runs == 0) continue;
        fprintf(report, "%" PRIx64, block->runs);
        for (size_t i = 0; i < block->length; i++) fprintf(report, " %" PRIx32, block->words[i]);
        fprintf(report, ";");
    }
    fprintf(report, "\n");
    fflush(report);
}

static void watch_syscall(plugin_id id, unsigned cpu, int64_t number) {
    if (number != GETPPID_ON_AARCH64) return;
    if (in_stretch) {
        write_stretch();
    } else {
        for (struct block *block = newest; block; block = block->older) block->runs = 0;
    }
    in_stretch = !in_stretch;
}

EXPORTED int qemu_plugin_version = 1;

/* Its one argument is report=PATH. */
EXPORTED int qemu_plugin_install(plugin_id id, const void *info, int argc, char **argv) {
    if (argc != 1 || !(report = fopen(argv[0] + strlen("report="), "w"))) return 1;
    qemu_plugin_register_vcpu_tb_trans_cb(id, add_block);
    qemu_plugin_register_vcpu_syscall_cb(id, watch_syscall);
    return 0;
}
