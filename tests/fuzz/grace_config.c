/* Fuzzes the --grace_config parser. An accepted configuration must have a label, and its JSON
 * must parse back to the same JSON. */
#include "compress/config.h"
#include "core/emit.h"
#include "harness.h"

static bool rewrite(const char *config, struct as_text *out)
{
    struct as_grace_config grace;
    struct as_text label = {0};
    if (!as_grace_parse(&grace, config, &listener, &why))
        return false;
    as_grace_label(&grace, &label);
    INSIST(label.length > 0);
    as_text_free(&label);
    INSIST(!as_grace_has_fixed_ratio(&grace) ||
           as_grace_kept_count(&grace, INT32_MAX) <= INT32_MAX);
    as_emit_open(out, NULL, '{');
    as_grace_emit(&grace, out);
    as_emit_close(out, '}');
    return true;
}

void try_input(const char *bytes, size_t length)
{
    struct as_text once = {0}, twice = {0};
    char *config = strndup(bytes, length);
    INSIST(config);
    if (accepted(rewrite(config, &once)))
        INSIST(rewrite(once.data, &twice) && same_text(&once, &twice));
    else
        INSIST(why.code == AS_USAGE);
    free(config);
    as_text_free(&once);
    as_text_free(&twice);
}
