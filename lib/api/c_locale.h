/* The caller's locale may have a decimal comma, which neither JSON nor our parsers expect. So an
 * exported function that reads or writes numbers runs in the C locale. */
#ifndef AS_API_C_LOCALE_H
#define AS_API_C_LOCALE_H

#include <locale.h>

/* Returns the thread's locale until now. */
static inline locale_t as_api_enter_c_locale(void)
{
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static inline void as_api_restore_locale(locale_t before)
{
    const locale_t plain = uselocale(before);
    if (plain != before)
        freelocale(plain);
}

#endif
