/* Fuzzes the --grace_config parser. An accepted configuration must have a label, and its JSON
 * must parse back to the same JSON. */
#include "compress/config.h"
#include "core/json_writer.h"
#include "harness.h"

static bool rewrite(const char *config, struct as_strbuf *out)
{
    struct as_grace_config grace;
    struct as_strbuf label = {0};
    if (!as_grace_parse(&grace, config, &listener, &why))
        return false;
    as_grace_label(&grace, &label);
    INSIST(label.length > 0);
    as_strbuf_free(&label);
    INSIST(!as_grace_has_fixed_ratio(&grace) ||
           as_grace_kept_count(&grace, INT32_MAX) <= INT32_MAX);
    as_json_begin(out, NULL, '{');
    as_grace_emit(&grace, out);
    as_json_end(out, '}');
    return true;
}

void try_input(const char *bytes, size_t length)
{
    struct as_strbuf once = {0}, twice = {0};
    char *config = strndup(bytes, length);
    INSIST(config);
    if (accepted(rewrite(config, &once)))
        INSIST(rewrite(once.data, &twice) && same_text(&once, &twice));
    else
        INSIST(why.code == AS_USAGE);
    free(config);
    as_strbuf_free(&once);
    as_strbuf_free(&twice);
}
