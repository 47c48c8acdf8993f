/* Keeps a file under a second name, and recognises records and binary data. */
#include "core/overwrite.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void as_path_marked(char name[static PATH_MAX + 32], const char *path, const char *mark,
                    int attempt)
{
    snprintf(name, PATH_MAX + 32, attempt > 1 ? "%s.%s-%d" : "%s.%s", path, mark, attempt);
}

/* A hard link leaves no moment without the file, but not every file system has them. */
bool as_keep_previous(const char *path, const char *why, const struct as_observer *observer,
                      struct as_error *err)
{
    char name[PATH_MAX + 32];
    int attempt = 0, result;
    do
        as_path_marked(name, path, "previous", ++attempt);
    while ((result = link(path, name)) != 0 && (errno == EEXIST || as_path_exists(name)));
    if (result != 0 && rename(path, name) != 0)
        return as_fail_errno(err, "cannot keep %s as %s", path, name);
    as_warn(observer, "the earlier %s %s, so it is kept as %s", path, why, name);
    return true;
}

static bool starts_like_records(const char *text)
{
    static const char *const keys[] = {"\"format\"", "\"kind\"", "\"tables\"", "\"ops\""};
    text += strspn(text, "\xef\xbb\xbf \t\r\n[");
    for (size_t i = 0; *text == '{' && i < AS_COUNT(keys); i++)
        if (strstr(text, keys[i]))
            return !strstr(text, "\"traceEvents\"");
    return false;
}

bool as_check_holds_no_data(const char *option, const char *path, struct as_error *err)
{
    char start[1024] = {0};
    struct stat status;
    const bool is_file = stat(path, &status) == 0 && S_ISREG(status.st_mode);
    const int fd = is_file ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return true;
    const ssize_t length = read(fd, start, sizeof start - 1);
    const bool is_binary = length > (ssize_t)strlen(start);
    close(fd);
    return !(is_binary || starts_like_records(start)) ||
           as_fail(err, AS_USAGE, "%s %s would overwrite the %s in it; choose another path", option,
                   path, is_binary ? "binary data" : "records");
}
