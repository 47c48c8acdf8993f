/* Reads the arrays of an .npz file, which is a zip archive of .npy files, one after another. They
 * may be stored or deflated, and of any size.
 *
 *     as_npz_open(&npz, input, may_skip, err);
 *     while (as_npz_next(&npz, err) == AS_NEXT_ITEM)
 *         use(npz.key, &npz.array);
 *     as_npz_close(&npz);
 */
#ifndef AS_FORMATS_NPZ_H
#define AS_FORMATS_NPZ_H

#include "formats/npy.h"

struct as_npz {
    char key[64];               /* of the current array, as np.savez was given it */
    struct as_npy_reader array; /* its header has been read */

    struct as_input *input;
    struct archive *zip;
    bool may_skip;
    char name[PATH_MAX + 80];
};

/* The first AS_NPZ_START_BYTES bytes are enough to tell. */
#define AS_NPZ_START_BYTES 512
bool as_npz_recognise(const char *start, size_t length);

/* `input` must be unread. With `may_skip`, arrays are read in place where that is possible, and
 * their checksums are then not verified. Close the file even after a failure. */
bool as_npz_open(struct as_npz *npz, struct as_input *input, bool may_skip, struct as_error *err);
enum as_next as_npz_next(struct as_npz *npz, struct as_error *err);
void as_npz_close(struct as_npz *npz);

#endif
