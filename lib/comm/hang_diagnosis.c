/* The roll call, which turns "nothing arrives" into one message that names the cause.
 *
 * A rank that gives up waiting sends its answer to all the others, and any that is waiting too does
 * the same on hearing it. Each listens for a while; the first in rank of those heard reports. It
 * tells the others so, which silences a rank that wakes too late and believes itself the first. */
#include "comm/job.h"

#include "comm/launch.h"
#include "core/machine.h"

#include <string.h>

#define LISTEN_S 1.0
#define MOST_NAMED 8
#define HINT "; --timeout raises the deadline"

static const char *const awaited[] = {
    [AS_CALL_OPEN] = "the start",
    [AS_CALL_ATTACH] = "the devices to connect",
    [AS_CALL_SPLIT] = "a split",
    [AS_CALL_AGREE] = "an agreement",
    [AS_CALL_BARRIER] = "a barrier",
    [AS_CALL_SUM] = "a sum",
    [AS_CALL_HOST_ALL_GATHER] = "a collection",
    [AS_CALL_BROADCAST] = "an announcement",
    [AS_CALL_ALL_REDUCE] = "an all-reduce",
    [AS_CALL_REDUCE_SCATTER] = "a reduce-scatter",
    [AS_CALL_ALL_GATHER] = "an all-gather",
    [AS_CALL_ALL_TO_ALL] = "an all-to-all",
    [AS_CALL_CLOSE] = "the end",
    [AS_CALL_DEVICE] = "its own device",
};

/* Nothing waits for these: they are small enough to leave at once, and some are for the absent. */
static void tell_all(struct as_job *job, int tag, void *data, int bytes)
{
    struct as_error ignored;
    for (int r = 0; r < job->ranks; r++) {
        if (r != job->rank)
            job->wire->post(&(struct as_transfer){data, bytes, r}, tag, &ignored);
    }
}

static void listen_for_answers(struct as_job *job)
{
    static struct as_record_handler heard; /* MPI may yet write to it, if the sender stalls halfway */
    struct as_transfer transfer = {.peer = -1};
    struct as_error ignored;
    for (const double end = as_now() + LISTEN_S; as_now() < end;) {
        bool done = false;
        if (transfer.peer < 0) {
            const int sender = job->wire->peek(AS_TAG_STATUS);
            transfer = (struct as_transfer){
                .data = &heard, .bytes = sizeof heard, .peer = sender, .kind = AS_TRANSFER_RECEIVE};
            if (sender >= 0 && !job->wire->post(&transfer, AS_TAG_STATUS, &ignored))
                return;
        }
        if (transfer.peer >= 0 && !job->wire->test(&transfer, &done, &ignored))
            return;
        if (done) {
            job->answers[transfer.peer] = heard;
            transfer.peer = -1;
        } else {
            as_sleep(1e-3);
        }
    }
}

static bool is_first_present(const struct as_job *job)
{
    for (int r = 0; r < job->rank; r++) {
        if (job->answers[r].is_present)
            return false;
    }
    return job->wire->peek(AS_TAG_REPORTED) < 0;
}

static void name(struct as_strbuf *text, const struct as_job *job, int rank)
{
    as_strbuf_printf(text, "rank %d", rank);
    if (*job->seats[rank].host) /* unknown if it stalled before it was introduced */
        as_strbuf_printf(text, " on %s", job->seats[rank].host);
}

/* Returns how many are absent. */
static int name_absent(struct as_strbuf *text, const struct as_job *job)
{
    int absent = 0, named = 0;
    for (int r = 0; r < job->ranks; r++)
        absent += !job->answers[r].is_present;
    for (int r = 0; r < job->ranks && named < MOST_NAMED; r++) {
        if (job->answers[r].is_present)
            continue;
        as_strbuf_puts(text, ++named == 1 ? "" : named == absent ? " and " : ", ");
        name(text, job, r);
    }
    if (absent > named)
        as_strbuf_printf(text, " and %d more", absent - named);
    if (absent > 0)
        as_strbuf_printf(text, " %s not answer", absent == 1 ? "does" : "do");
    return absent;
}

/* With every rank present, suspect one that waits for its own device, or else the last to come. */
static int find_suspect(const struct as_job *job)
{
    int suspect = 0;
    for (int r = 0; r < job->ranks; r++) {
        if (job->answers[r].call == AS_CALL_DEVICE)
            return r;
        if (job->answers[r].waited_s < job->answers[suspect].waited_s)
            suspect = r;
    }
    return suspect;
}

static void explain(const struct as_job *job, struct as_error *err)
{
    const struct as_record_handler *answers = job->answers;
    int failed = -1, longest = job->rank;
    for (int r = job->ranks - 1; r >= 0; r--) {
        failed = answers[r].has_failed ? r : failed;
        longest = answers[r].waited_s > answers[longest].waited_s ? r : longest;
    }
    struct as_strbuf text = {0};
    const int absent = name_absent(&text, job);
    if (failed >= 0) {
        const struct as_error *cause = &answers[failed].failure;
        as_error_set(err, cause->code, "%s%s%s", cause->message, absent ? "; also, " : "",
                     as_strbuf_cstr(&text));
        as_job_prefix_rank(job, failed, err);
    } else if (absent) {
        as_error_set(err, AS_DEVICE, "%s, after a wait of %g s for %s" HINT, as_strbuf_cstr(&text),
                     job->deadline_s, awaited[answers[longest].call]);
    } else {
        const int suspect = find_suspect(job);
        name(&text, job, suspect);
        as_strbuf_printf(&text, " waits for %s", awaited[answers[suspect].call]);
        if (suspect != longest)
            as_strbuf_printf(&text, ", and rank %d has waited longest, for %s", longest,
                           awaited[answers[longest].call]);
        as_error_set(err, AS_DEVICE, "every rank answers, but nothing moved for %g s: %s" HINT,
                     job->deadline_s, as_strbuf_cstr(&text));
    }
    as_strbuf_free(&text);
}

bool as_job_diagnose(struct as_job *job, double waited_s, bool has_failed, struct as_error *err)
{
    struct as_record_handler *own = &job->answers[job->rank];
    *own = (struct as_record_handler){true, has_failed || job->failure_in_hand, job->call, waited_s};
    if (own->has_failed)
        own->failure = job->failure_in_hand ? *job->failure_in_hand : *err;

    job->is_broken = job->is_reporter = true;
    if (job->wire) {
        tell_all(job, AS_TAG_STATUS, own, sizeof *own);
        listen_for_answers(job);
        job->is_reporter = is_first_present(job);
        if (job->is_reporter)
            tell_all(job, AS_TAG_REPORTED, NULL, 0);
    }
    explain(job, err);
    job->failure = *err;
    if (job->wire && job->is_reporter)
        as_launch_start_watchdog(err);
    return false;
}

void as_job_prefix_rank(const struct as_job *job, int rank, struct as_error *err)
{
    const char *host = job->seats[rank].host;
    bool has_other_hosts = false;
    for (int r = 0; r < job->ranks; r++)
        has_other_hosts |= strcmp(job->seats[r].host, host) != 0;
    if (has_other_hosts)
        as_error_prefix(err, "rank %d on %s", rank, host);
    else if (job->ranks > 1)
        as_error_prefix(err, "rank %d", rank);
}
