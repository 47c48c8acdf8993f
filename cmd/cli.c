#include "cli.h"

#include "core/file.h"
#include "core/machine.h"
#include "core/names.h"
#include "core/random.h"
#include "kernels/dense.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

static const char *program = "autoshard";
static atomic_bool bar_is_shown;
static struct as_comm *job;
static struct as_record_file output;
static const char *typed_options[AS_MAX_OPTIONS];
atomic_int as_cli_interruption;

/* One line in one write, so that the stages of a pipeline do not interleave. */
static void say(const char *message)
{
    char line[1200];
    size_t start =
        (size_t)snprintf(line, sizeof line, "%s%s: ", bar_is_shown ? ERASE_LINE : "", program);
    size_t length = start;
    while (*message && length + 4 < sizeof line) {
        size_t size = as_utf8_printable(message);
        if (size == 0)
            line[length++] = (unsigned char)*message++ < ' ' ? ' ' : '?';
        for (; size > 0; size--)
            line[length++] = *message++;
    }
    line[length++] = '\n';
    fwrite(line, 1, length, stderr);
    bar_is_shown = false;
}

static bool is_silent(void)
{
    return job && as_comm_place(job)->rank > 0;
}

static void notice(void *context, const char *message)
{
    static _Atomic uint64_t recent[256];
    (void)context;
    uint64_t hash = as_hash_string(0, message);
    if (!is_silent() && atomic_exchange(&recent[hash % AS_COUNT(recent)], hash) != hash)
        say(message);
}

static void failure(void *context, const struct as_error *error)
{
    (void)context;
    if (!is_silent())
        say(error->message);
}

static void progress(void *context, const char *what, double fraction)
{
    enum { WIDTH = 30 };
    static double last_drawn;
    (void)context;
    if (fraction >= 1 && bar_is_shown) {
        fputs(ERASE_LINE, stderr);
        bar_is_shown = false;
    } else if (fraction < 1 && as_now() - last_drawn > 0.1) {
        last_drawn = as_now();
        if (is_silent() || !isatty(STDERR_FILENO))
            return;
        bar_is_shown = true;
        char bar[WIDTH + 1] = {0};
        memset(bar, '#', (size_t)(fraction * WIDTH));
        fprintf(stderr, ERASE_LINE "%s: %s [%-*s] %2d%%", program, what, WIDTH, bar,
                (int)(fraction * 100));
    }
}

const struct as_observer as_cli_observer = {
    .notice = notice, .failure = failure, .progress = progress, .options = typed_options};

static void start(const char *name)
{
    program = name;
    signal(SIGPIPE, SIG_IGN); /* both come back as errors from write, which are handled */
    signal(SIGXFSZ, SIG_IGN);
}

static _Noreturn void answer_and_exit(struct as_strbuf *answer)
{
    struct as_error err;
    bool ok = as_strbuf_write(answer, stdout, &err);
    as_strbuf_free(answer);
    exit(as_cli_finish(ok, 0, &err));
}

void as_cli_parse(const struct as_command *command, int argc, char **argv)
{
    struct as_error err;
    struct as_strbuf answer = {0};
    start(command->name);
    switch (as_options_parse(command, argc, argv, typed_options, &err)) {
    case AS_REQUEST_RUN:
        return;
    case AS_REQUEST_INVALID:
        exit(as_cli_finish(false, 0, &err));
    case AS_REQUEST_HELP:
        as_options_help(command, &answer);
        as_strbuf_printf(&answer, "\nThe manual: man %.*s\n", (int)strcspn(program, " "), program);
        break;
    case AS_REQUEST_VERSION:
        as_strbuf_printf(&answer, "%s (autoshard) " AS_VERSION "\n", program);
        break;
    }
    answer_and_exit(&answer);
}

size_t as_cli_parse_subcommand(const char *name, const struct as_command *commands, int argc, char **argv)
{
    const char *verbs[16] = {0}, *word = argc > 1 ? argv[1] : "";
    struct as_strbuf answer = {0};
    struct as_error err;
    int chosen;
    start(name);
    for (size_t i = 0; commands[i].name; i++)
        verbs[i] = commands[i].name + strlen(name) + 1;
    if (as_parse_choice(word, "the first argument", verbs, &chosen, &err)) {
        as_cli_parse(&commands[chosen], argc - 1, argv + 1);
        return (size_t)chosen;
    }

    if (strcmp(word, "--version") == 0)
        as_cli_parse(&(struct as_command){name}, argc, argv);
    if (strcmp(word, "--help") != 0 && strcmp(word, "-h") != 0)
        exit(as_cli_finish(as_mark_usage_error(&err), 0, &err));
    for (const struct as_command *command = commands; command->name; command++) {
        as_options_help(command, &answer);
        as_strbuf_putc(&answer, '\n');
    }
    as_strbuf_printf(&answer, "The manual: man %s\n", name);
    answer_and_exit(&answer);
}

const char *as_cli_input(const char *operand, const char *option)
{
    struct as_error err;
    if (operand && option) {
        as_error_set(&err, AS_USAGE, "give one input, not both %s and %s", operand, option);
        exit(as_cli_finish(false, 0, &err));
    }
    return operand ? operand : option ? option : "-";
}

bool as_cli_has_piped_input(void)
{
    struct stat status;
    return fstat(STDIN_FILENO, &status) == 0 && !S_ISCHR(status.st_mode);
}

static void interrupt(int number)
{
    as_cli_interruption = number;
}

void as_cli_catch_interrupts(void)
{
    const struct sigaction once = {.sa_handler = interrupt,
                                   .sa_flags = (int)SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
}

struct as_comm *as_cli_open_comm(double deadline_s, struct as_error *err)
{
    as_dense_prepare_cpu(); /* before MPI starts its threads */
    return job = as_comm_open(deadline_s > 0 ? deadline_s : AS_DEFAULT_DEADLINE, err);
}

static bool open_output(const char *path, enum as_record_file_mode mode, const char *const *inputs,
                        size_t ninputs, struct as_error *err)
{
    for (size_t i = 0; i < ninputs; i++)
        if (inputs[i] && as_path_same(path, inputs[i]))
            return as_fail(err, AS_USAGE, "--out %s would overwrite an input", path);
    return as_record_file_open(&output, path, mode, err);
}

FILE *as_cli_output(const char *path, enum as_record_file_mode mode, const char *const *inputs,
                    size_t ninputs, struct as_error *err)
{
    if (!path || strcmp(path, "-") == 0)
        return stdout;
    const bool ok = is_silent() || open_output(path, mode, inputs, ninputs, err);
    return !(job ? as_comm_agree(job, ok, err) : ok) ? NULL
           : output.stream                           ? output.stream
                                                     : stdout;
}

int as_cli_finish(bool ok, int64_t failures, const struct as_error *err)
{
    struct as_error why = ok ? (struct as_error){0} : *err;
    const bool speaks = !job || as_comm_conclude(job, ok, &why);
    const bool is_quiet = ok || why.code == AS_CLOSED;
    if (!is_quiet && speaks)
        say(why.message);
    int status = is_quiet ? failures > 0 : why.code == AS_USAGE ? 2 : 1;
    if (ok && output.stream && !as_record_file_commit(&output, &why)) {
        say(why.message);
        status = 1;
    }
    as_record_file_close(&output);
    as_comm_close(job, status);
    if (as_cli_interruption)
        raise(as_cli_interruption); /* so that a shell's loop, or make, stops too */
    return status;
}
