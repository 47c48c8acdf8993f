/* Records framed as in LevelDB's log, with the plain CRC-32 that wandb uses. A file is blocks of
 * 32 KiB, and a record is cut into chunks so that none crosses the end of a block. */
#ifndef AS_TRAIN_BLOCKS_H
#define AS_TRAIN_BLOCKS_H

#include "core/text.h"

enum { AS_BLOCK_BYTES = 32768 };

/* Appends a record to `out`, whose first byte will lie at `position` in the file. */
void as_blocks_put(struct as_text *out, int64_t position, const struct as_text *record);

/* Replaces `record` by the next one. False at the end, or if it is cut short or damaged. */
bool as_blocks_get(FILE *file, struct as_text *record);

#endif
