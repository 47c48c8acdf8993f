/* Prints the commands' messages and progress bars, and opens and commits their output. */
#include "cli.h"

#include "core/file.h"
#include "core/machine.h"
#include "core/names.h"
#include "core/random.h"
#include "core/utf8.h"
#include "kernels/dense.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

static const char *program = "autoshard";
static atomic_bool bar_is_shown;
static struct as_comm *comm;
static struct as_record_file output;
static const char *typed_options[AS_MAX_OPTIONS];
atomic_int as_cli_interruption;

/* One line in one write, so that the stages of a pipeline do not interleave. */
static void print_message(const char *message)
{
    char line[1200];
    size_t length =
        (size_t)snprintf(line, sizeof line, "%s%s: ", bar_is_shown ? ERASE_LINE : "", program);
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
    return comm && as_comm_rank_info(comm)->rank > 0;
}

static void print_warning(void *context, const char *message)
{
    static _Atomic uint64_t recent[256];
    (void)context;
    uint64_t hash = as_hash_string(0, message);
    if (!is_silent() && atomic_exchange(&recent[hash % AS_COUNT(recent)], hash) != hash)
        print_message(message);
}

static void print_failure(void *context, const struct as_error *error)
{
    (void)context;
    if (!is_silent())
        print_message(error->message);
}

static void draw_progress(void *context, const char *what, double fraction)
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

const struct as_observer as_cli_observer = {.warn = print_warning,
                                            .failure = print_failure,
                                            .progress = draw_progress,
                                            .options = typed_options};

static void init_program(const char *name)
{
    program = name;
    signal(SIGPIPE, SIG_IGN); /* both come back as errors from write, which are handled */
    signal(SIGXFSZ, SIG_IGN);
}

static _Noreturn void print_and_exit(struct as_strbuf *text)
{
    struct as_error err;
    bool ok = as_strbuf_write(text, stdout, &err);
    as_strbuf_free(text);
    exit(as_cli_finish(ok, 0, &err));
}

void as_cli_parse(const struct as_command *command, int argc, char **argv)
{
    struct as_error err;
    struct as_strbuf text = {0};
    init_program(command->name);
    switch (as_options_parse(command, argc, argv, typed_options, &err)) {
    case AS_REQUEST_RUN:
        return;
    case AS_REQUEST_INVALID:
        exit(as_cli_finish(false, 0, &err));
    case AS_REQUEST_HELP:
        as_options_help(command, &text);
        as_strbuf_printf(&text, "\nThe manual: man %.*s\n", (int)strcspn(program, " "), program);
        break;
    case AS_REQUEST_VERSION:
        as_strbuf_printf(&text, "%s (autoshard) " AS_VERSION "\n", program);
        break;
    }
    print_and_exit(&text);
}

size_t as_cli_parse_subcommand(const char *name, const struct as_command *commands, int argc,
                               char **argv)
{
    const char *subcommands[16] = {0}, *word = argc > 1 ? argv[1] : "";
    struct as_strbuf text = {0};
    struct as_error err;
    int chosen;
    init_program(name);
    for (size_t i = 0; commands[i].name; i++)
        subcommands[i] = commands[i].name + strlen(name) + 1;
    if (as_parse_choice(word, "the first argument", subcommands, &chosen, &err)) {
        as_cli_parse(&commands[chosen], argc - 1, argv + 1);
        return (size_t)chosen;
    }

    if (strcmp(word, "--version") == 0)
        as_cli_parse(&(struct as_command){.name = name}, argc, argv);
    if (strcmp(word, "--help") != 0 && strcmp(word, "-h") != 0)
        exit(as_cli_finish(as_mark_usage_error(&err), 0, &err));
    for (const struct as_command *command = commands; command->name; command++) {
        as_options_help(command, &text);
        as_strbuf_putc(&text, '\n');
    }
    as_strbuf_printf(&text, "The manual: man %s\n", name);
    print_and_exit(&text);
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

/* A pipe that the parent has too, as under ssh or in CI, may stay open and silent for ever. */
bool as_cli_input_has_data(void)
{
    enum { INHERITED_WAIT_MS = 1000 };
    char parents_input[64];
    struct stat status;
    int bytes = 0;
    snprintf(parents_input, sizeof parents_input, "/proc/%ld/fd/0", (long)getppid());
    if (fstat(STDIN_FILENO, &status) != 0 || S_ISCHR(status.st_mode))
        return false;
    const bool is_own_pipe = S_ISFIFO(status.st_mode) && as_path_exists(parents_input) &&
                             !as_path_same("-", parents_input);
    poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1,
         is_own_pipe ? -1 : INHERITED_WAIT_MS);
    return ioctl(STDIN_FILENO, FIONREAD, &bytes) == 0 && bytes != 0;
}

static void on_interrupt(int number)
{
    as_cli_interruption = number;
}

void as_cli_catch_interrupts(void)
{
    const struct sigaction once = {.sa_handler = on_interrupt,
                                   .sa_flags = (int)SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) /* as it is under nohup */
        sigaction(SIGHUP, &once, NULL);
}

struct as_comm *as_cli_open_comm(double timeout_s, struct as_error *err)
{
    as_dense_prepare_cpu(); /* before MPI starts its threads */
    return comm = as_comm_open(timeout_s > 0 ? timeout_s : AS_DEFAULT_TIMEOUT_S, err);
}

static bool open_output(const char *path, enum as_record_file_mode mode, const char *const *inputs,
                        size_t ninputs, struct as_error *err)
{
    for (size_t i = 0; i < ninputs; i++)
        if (inputs[i] && as_path_same(path, inputs[i]))
            return as_fail(err, AS_USAGE, "--out %s would overwrite an input", path);
    const bool ok = as_record_file_open(&output, path, mode, err);
    output.observer = &as_cli_observer;
    return ok;
}

FILE *as_cli_output(const char *path, enum as_record_file_mode mode, const char *const *inputs,
                    size_t ninputs, struct as_error *err)
{
    if (!path || strcmp(path, "-") == 0)
        return stdout;
    const bool ok = is_silent() || open_output(path, mode, inputs, ninputs, err);
    if (!(comm ? as_comm_agree(comm, ok, err) : ok))
        return NULL;
    return output.stream ? output.stream : stdout;
}

int as_cli_finish(bool ok, int64_t failures, const struct as_error *err)
{
    struct as_error why = ok ? (struct as_error){0} : *err;
    const bool should_report = !comm || as_comm_set_outcome(comm, ok, &why);
    const bool is_quiet = ok || why.code == AS_CLOSED;
    if (!is_quiet && should_report)
        print_message(why.message);
    int status = is_quiet ? failures > 0 : why.code == AS_USAGE ? 2 : 1;
    if (ok && output.stream && !as_record_file_commit(&output, &why)) {
        print_message(why.message);
        status = 1;
    }
    as_record_file_close(&output);
    as_comm_close(comm, status);
    if (as_cli_interruption)
        raise(as_cli_interruption); /* so that a shell's loop, or make, stops too */
    return status;
}
